"""Write ``variety1``: fits of every sort in format 1, with their answers.

Run it with the Python of release 0.1.0: ``python -P tests/reference/make_variety1.py``.
"""

import sys
import warnings
from pathlib import Path

import numpy as np

import tablekit as tk

sys.path.insert(0, str(Path(__file__).parents[1]))
import saved

if __name__ == "__main__":
    assert tk.load.__module__ == "tablekit._io", "needs 0.1.0"
    warnings.simplefilter("ignore")
    folder, numbers, texts = saved.FOLDER / "variety1", {}, {}
    folder.mkdir(exist_ok=True)
    for name, (make, at) in saved.variety().items():
        path = folder / f"{name}.npz"
        make().save(path)
        with np.load(path) as arrays:
            entries = dict(arrays)
        np.savez_compressed(path, **entries)
        numbers[name], texts[f"{name} text"] = saved.everything(tk.load(path), at)
    np.savez_compressed(folder / "answers.npz", **numbers, **texts)
