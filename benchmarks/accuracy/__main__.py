"""Score the default fits against oracles, on seeded problems whose truth is known."""

import argparse
from functools import partial

from benchmarks.accuracy import gams, mixed
from benchmarks.accuracy.report import SCENARIOS, rates_row, report, row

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
