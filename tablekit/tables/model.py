"""A fitted table model, apart from its data and its labels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.sources.blocks import Block
from tablekit.tables.terms import Evaluator, Terms

OPEN = 1e-5  # a random null vector that exceeds this marks what the data leave open


class Model(NamedTuple):
    method: str
    mains: Terms
    d: Array = np.empty(0)
    vectors: Sequence[Array] = ()  # rank x levels, for each of two axes
    main: str = "both"
    family: str = "gaussian"
    ridge: float = 0.0
    ambiguity: Terms | None = None  # not zero at the cells that the data do not determine
    undetermined: Terms | None = None  # the same, for the effects themselves

    @property
    def terms(self) -> Terms:
        if not len(self.d):
            return self.mains
        u, v = self.vectors
        return self.mains._replace(factors=[self.d[:, None] * u, v])

    @property
    def n_kept(self) -> int:
        """How many components the ridge has not shrunk to zero."""
        return int(np.count_nonzero(self.d)) if self.ridge else len(self.d)

    def reported(self, axis: int, values: Array) -> Array:
        """Values by level (along their last axis), with NaN where the data leave them open."""
        if self.undetermined is None:
            return values
        open_levels = np.abs(self.undetermined.effects[axis]) > OPEN
        return np.where(open_levels & ~np.isneginf(values), np.nan, values)

    def fitter(self, shape: Sequence[int], long: bool) -> Callable[[Block, Array], None]:
        """A function that writes a block's fitted values."""
        terms = Evaluator(self.terms, shape, long)
        ambiguity = self.ambiguity and Evaluator(self.ambiguity, shape, long)
        counts = self.family != "gaussian"

        def write(block: Block, out: Array) -> None:
            terms.write(block, out)
            if counts:
                np.exp(out, out=out)
                out *= 1.0 if block.exposure is None else block.exposure
            if ambiguity:
                out[np.abs(ambiguity.values(block)) > OPEN] = np.nan

        return write

    def residual_writer(self, shape: Sequence[int], long: bool) -> Callable[[Block, Array], None]:
        if self.family == "gaussian":
            return Evaluator(self.terms, shape, long).write_residuals
        fitter = self.fitter(shape, long)

        def write(block: Block, out: Array) -> None:
            fitter(block, out)
            np.subtract(block.values, out, out=out)

        return write
