"""Score the default fits against oracles, on seeded problems whose truth is known."""

import argparse
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks.accuracy import smoothers, tables
from benchmarks.accuracy.scoring import score

SCENARIOS = tables.SCENARIOS | smoothers.SCENARIOS


def row(seeds, name):
    median, worst, silent, warned, coverage = score(SCENARIOS[name], seeds)
    covered = f"{coverage:.0%}" if coverage == coverage else ""
    return f"| {name} | {median:.2f} | {worst:.2f} | {silent:.1%} | {warned:.1%} | {covered} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regex for scenarios' names")
    parser.add_argument("--count", type=int, default=100, help="problems in each scenario")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    asked = parser.parse_args()
    names = [name for name in SCENARIOS if re.search(asked.pattern, name)]
    print("| Scenario | Median | Worst | Silent failures | Warned | Coverage |")
    print("|---" + "|--:" * 5 + "|")
    with ProcessPoolExecutor() as pool:
        for line in pool.map(partial(row, range(asked.first, asked.first + asked.count)), names):
            print(line, flush=True)
