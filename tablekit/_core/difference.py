"""The comparison of two levels."""

from typing import NamedTuple

import numpy as np


class Difference(NamedTuple):
    """One level's mean less another's. The test makes no allowance for other comparisons."""

    estimate: float
    standard_error: float
    pvalue: float

    @classmethod
    def tested(cls, estimate: float, error: float, df: float) -> Difference:
        """By Student's t."""
        from scipy.special import stdtr

        ratio = abs(estimate) / error if error else np.inf if estimate else 0.0
        return cls(estimate, float(error), float(2 * stdtr(df, -ratio)))
