"""Time tablekit beside whichever peers are installed, and print the ratios."""

import argparse
import re

import numpy as np

from benchmarks.peers import gams, machine, mixed, shapes, smoothers, tables
from benchmarks.peers.timing import best

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pattern", nargs="?", default="", help="run the cases that match this regex")
pattern = parser.parse_args().pattern

print("| Work | Peer | tablekit, ms | Peer, ms | Ratio | Difference |\n" + "|---" * 6 + "|")
modules = tables, smoothers, gams, shapes, mixed, machine
for work, peer, case in (case for module in modules for case in module.CASES):
    if not re.search(pattern, work):
        continue
    try:
        call, theirs, expected = case()
    except ModuleNotFoundError as error:
        print(f"| {work} | {peer} | | | | {error.name} is not installed |", flush=True)
        continue
    ours, answer = best(call)
    difference = ""
    if expected is not None:
        gap = np.linalg.norm(np.ravel(answer) - np.ravel(expected)) / np.linalg.norm(expected)
        difference = f"{gap:.0e}"
    ratio = f"{theirs / ours:.1f}x faster" if theirs > ours else f"{ours / theirs:.1f}x its time"
    times = f"{ours * 1e3:,.2f} | {theirs * 1e3:,.2f}"
    print(f"| {work} | {peer} | {times} | {ratio} | {difference} |", flush=True)
