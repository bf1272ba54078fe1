"""Draw the first table of docs/performance.md: ``python benchmarks/peers/chart.py``."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

docs = Path(__file__).parents[2] / "docs"
table = (docs / "performance.md").read_text().split("\n## ")[1]
rows = re.findall(r"^\| (.+?) \| (.+?) \|.*\| ([\d.]+)x faster", table, re.MULTILINE)[::-1]
figure, ax = plt.subplots(figsize=(8, 0.27 * len(rows) + 0.8), layout="constrained")
bars = ax.barh([f"{work} ({peer})" for work, peer, _ in rows], [float(row[2]) for row in rows])
ax.bar_label(bars, fmt="%.3g", padding=3, fontsize=8)
ax.set(xscale="log", xlim=(1, 600), xlabel="times faster than the peer")
ax.margins(y=0.01)
ax.tick_params(labelsize=8)
ax.spines[["top", "right"]].set_visible(False)
figure.savefig(docs / "images" / "speed.png", dpi=100)
