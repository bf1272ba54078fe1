"""A recommended rank, with its evidence."""

from dataclasses import dataclass

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.display import Report


@dataclass(frozen=True, repr=False)
class RankSelection:
    """The recommended `rank`, and the `evidence` for each component, by `method`."""

    rank: int
    method: str
    evidence: Report

    @property
    def pvalue(self) -> Array:
        """For each component, from its test; NaN under cross-validation."""
        columns = self.evidence.columns
        return columns.get("pvalue", np.full(len(columns["component"][1:]), np.nan))

    def __repr__(self) -> str:
        return f"RankSelection: rank {self.rank}, by {self.method}\n{self.evidence}"
