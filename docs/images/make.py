"""Make the documentation's pictures by running its pages: ``python docs/images/make.py``.

An image that follows a block of code is the figure that the block leaves open.
"""

import doctest
import re
from io import BytesIO
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

import tablekit as tk

IMAGES = Path(__file__).parent
PAGES = ("tutorial-tables", "tutorial-smoothing", "tutorial-gam", "plots", "examples")
PARTS = re.compile(r"^```python\n(.*?)^```|^!\[[^\]]*\]\(images/(.+?)\)", re.DOTALL | re.MULTILINE)
LARGEST = 80_000  # bytes


def save(name):
    buffer, path = BytesIO(), IMAGES / name
    plt.savefig(buffer, dpi=90)
    plt.close("all")
    picture = Image.open(buffer).convert("RGB")
    # Maximum coverage keeps the rare colours of thin lines and colour bars.
    for colours in 256, 128, 96, 64, 48:
        picture.quantize(colours, Image.Quantize.MAXCOVERAGE, kmeans=1).save(path, optimize=True)
        if path.stat().st_size < LARGEST:
            return
    raise SystemExit(f"{path} is over {LARGEST:,} bytes; draw it smaller")


def run(page):
    """Save a page's pictures, and return the names that its code defines."""
    names = {}
    for code, image in PARTS.findall((IMAGES.parent / f"{page}.md").read_text("utf-8")):
        for example in doctest.DocTestParser().get_examples(code):
            if example.exc_msg is None:
                exec(example.source, names)
        if image:
            save(image)
    return names


if __name__ == "__main__":
    plt.switch_backend("Agg")
    tables, smoothing, *_ = map(run, PAGES)
    _, (left, right) = plt.subplots(1, 2, figsize=(10.5, 4.2), layout="constrained")
    tk.plot.profile(tables["temps"], standardize=True, ax=left)
    left.set_title("Temperature: a bilinear table")
    tk.plot.surface(smoothing["terrain"], ax=right).set(title="Elevation, smoothed", aspect="equal")
    save("readme.png")
