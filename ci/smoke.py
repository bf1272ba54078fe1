"""The main job, on an installed tablekit that has none of its extras."""

import importlib.util
from importlib.resources import files

import numpy as np

import tablekit as tk

temperatures = tk.datasets.city_temperatures()
assert abs(tk.median_polish(temperatures).overall - 56.55) < 1e-9
assert abs(tk.bilinear(temperatures).d[0] - 28.8231) < 1e-4
truth = np.outer(*[np.sin(np.linspace(0, 5, 60))] * 2)
noisy = np.random.default_rng(0).normal(truth, 0.1)
noisy[5:9, 7:20] = np.nan
assert np.std(tk.smooth_table(noisy, k=12).fitted() - truth) < 0.03
assert all(files(tk).joinpath(name).is_file() for name in ("py.typed", "cython_api.pxd"))

if not importlib.util.find_spec("matplotlib"):
    try:
        tk.plot.profile(temperatures)
    except ImportError as error:
        assert "[plot]" in str(error)
    else:
        raise AssertionError("a plot was drawn without Matplotlib")
print("tablekit", tk.__version__, "works")
