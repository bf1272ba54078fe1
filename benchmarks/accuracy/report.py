"""The tables of results. Worker processes import this, which they cannot do from `__main__`."""

import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks.accuracy import sizes, smoothers, tables
from benchmarks.accuracy.scoring import score

SCENARIOS = tables.SCENARIOS | smoothers.SCENARIOS | sizes.SCENARIOS


def row(seeds, name):
    median, worst, silent, warned, coverage = score(SCENARIOS[name], seeds)
    covered = f"{coverage:.0%}" if coverage == coverage else ""
    return f"| {name} | {median:.2f} | {worst:.2f} | {silent:.1%} | {warned:.1%} | {covered} |"


def rates_row(rates, seeds, name):
    shown = (f"{rate:.1%}" if rate == rate else "" for rate in rates(name, seeds))
    return f"| {name} | {' | '.join(shown)} |"


def report(headings, make_row, scenarios, pattern, seeds):
    if names := [name for name in scenarios if re.search(pattern, name)]:
        print(f"| Scenario | {' | '.join(headings)} |\n|---" + "|--:" * len(headings) + "|")
        with ProcessPoolExecutor() as pool:
            for line in pool.map(partial(make_row, seeds), names):
                print(line, flush=True)
        print()
