"""Score the default fits against oracles, on seeded problems whose truth is known."""

import argparse
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks.accuracy import gams, mixed, sizes, smoothers, tables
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regex for scenarios' names")
    parser.add_argument("--count", type=int, default=100, help="problems in each scenario")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    asked = parser.parse_args()
    headings = "Median", "Worst", "Silent failures", "Warned", "Coverage"
    report(headings, row, SCENARIOS, asked.pattern, range(asked.first, asked.first + asked.count))
    # A rate near 5% needs more seeds than a ratio of errors.
    seeds = range(asked.first, asked.first + 10 * asked.count)
    headings = "Null rejected at 5%", "Means covered", "Observations covered"
    report(headings, partial(rates_row, gams.rates), gams.SCENARIOS, asked.pattern, seeds)
    headings = "Effects covered", "Null rejected at 5%"
    report(headings, partial(rates_row, mixed.rates), mixed.SCENARIOS, asked.pattern, seeds)
