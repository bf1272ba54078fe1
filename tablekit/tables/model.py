"""A fitted table model, apart from its data and its labels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.families import Gaussian
from tablekit._core.losses.loss import Loss
from tablekit._core.sources.blocks import Block
from tablekit.tables.smooth_axes import SmoothAxis
from tablekit.tables.terms import Evaluator, Terms

OPEN = 1e-5  # a random null vector that exceeds this marks what the data leave open


class Smoothness(NamedTuple):
    axes: Sequence[SmoothAxis | None]
    lam: Array  # for each axis: that of its effect, then of each vector
    edf: float


class Model(NamedTuple):
    method: str
    mains: Terms
    d: Array = np.empty(0)
    vectors: Sequence[Array] = ()  # rank x levels, for each of two axes
    main: str = "both"
    family: Loss = Gaussian()
    ridge: float = 0.0
    ambiguity: Terms | None = None  # not zero at the cells that the data do not determine
    undetermined: Terms | None = None  # the same, for the effects themselves
    # If any axis is random, for each: NaN and zero if it is fixed.
    variances: tuple[float, ...] = ()
    shrinkage: tuple[float, ...] = ()  # the ridge on its effects
    smoothness: Smoothness | None = None

    @property
    def terms(self) -> Terms:
        if not len(self.d):
            return self.mains
        u, v = self.vectors
        return self.mains._replace(factors=[self.d[:, None] * u, v])

    @property
    def finite_terms(self) -> Terms:
        """With zero for the levels that have no cells to spoil."""
        terms, finite = self.terms, partial(np.nan_to_num, posinf=0, neginf=0)
        return Terms(
            terms.overall, list(map(finite, terms.effects)), list(map(finite, terms.factors))
        )

    @property
    def n_kept(self) -> int:
        """How many components a penalty has not shrunk to zero."""
        return int(np.count_nonzero(self.d)) if self.ridge or self.smoothness else len(self.d)

    @property
    def smooth_axes(self) -> Sequence[SmoothAxis | None]:
        return self.smoothness.axes if self.smoothness else [None] * len(self.mains.effects)

    def symmetric_lam(self, axis: int) -> Array:
        """Of a smooth fit: the penalty on an axis's effect, then on each kept ``sqrt(d) * u``."""
        assert self.smoothness
        # A chosen `lam` is for the other side's vector at unit length.
        sizes = np.append(1, self.d[: self.n_kept])
        return np.asarray(self.smoothness.lam[axis, : len(sizes)] * sizes)

    def at(self, places: Sequence[Array | None]) -> Model:
        """With the levels of each smooth axis at other coordinates."""
        if not self.smoothness:
            return self
        axes, effects, vectors = (
            list(self.smooth_axes),
            list(self.mains.effects),
            list(self.vectors),
        )
        for number, (axis, x) in enumerate(zip(axes, places)):
            if axis and x is not None:
                curves, axes[number] = axis.curves_at(x), axis._replace(coordinates=x)
                effects[number], vectors[number] = curves[0], curves[1:]
        mains, smoothness = (
            self.mains._replace(effects=effects),
            self.smoothness._replace(axes=axes),
        )
        return self._replace(mains=mains, vectors=vectors, smoothness=smoothness)

    def reported(self, axis: int, values: Array) -> Array:
        """Values by level (along their last axis), with NaN where the data leave them open."""
        if self.undetermined is None:
            return values
        open_levels = np.abs(self.undetermined.effects[axis]) > OPEN
        return np.where(open_levels & ~np.isinf(values), np.nan, values)

    def determined(self, axis: int) -> Array:
        """The levels that have a finite effect and finite scores."""
        return np.isfinite(self.reported(axis, self.mains.effects[axis]))

    def counted(self, counts: Sequence[Array]) -> list[Array]:
        """The levels that the effects sum to zero over, given how many observations each has."""
        effects = self.mains.effects
        if self.vectors:
            effects = [self.reported(axis, effect) for axis, effect in enumerate(effects)]
        return [np.isfinite(effect) & (own > 0) for effect, own in zip(effects, counts)]

    def means(self, predictors: Array) -> Array:
        """An infinite effect gives exactly zero, or one."""
        if self.family.linear:
            return predictors
        means = self.family.mean(predictors)
        if np.isinf(predictors).any():
            means = np.where(np.isinf(predictors), predictors > 0, means)
        return means

    def fitter(self, shape: Sequence[int], long: bool) -> Callable[[Block, Array], None]:
        """A function that writes a block's fitted values."""
        terms = Evaluator(self.terms, shape, long)
        ambiguity = self.ambiguity and Evaluator(self.ambiguity, shape, long)
        linear = self.family.linear

        def write(block: Block, out: Array) -> None:
            terms.write(block, out)
            if not linear:
                out[...] = self.means(out)
                out *= 1.0 if block.exposure is None else block.exposure
            if ambiguity:
                out[np.abs(ambiguity.values(block)) > OPEN] = np.nan

        return write

    def residual_writer(
        self, shape: Sequence[int], long: bool, kind: str = "response"
    ) -> Callable[[Block, Array], None]:
        if self.family.linear and kind in ("response", "working"):
            return Evaluator(self.terms, shape, long).write_residuals
        fitter = self.fitter(shape, long)

        def write(block: Block, out: Array) -> None:
            fitter(block, out)
            exact = out == block.values  # as where an effect is infinite
            out[...] = np.where(exact, 0.0, self.family.residuals(kind, block, out))

        return write
