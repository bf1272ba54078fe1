"""What the fitting loops know of a loss."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.losses.links import Identity, Link
from tablekit._core.sources.blocks import Block
from tablekit._core.sources.source import Source

RESIDUAL_KINDS = ("response", "working", "pearson", "deviance")


class Working(NamedTuple):
    """A block's least squares problem for the step from the current fit."""

    residuals: Array  # on the link scale; NaN where missing
    weights: Array | None
    deviance: float


class Fitting(NamedTuple):
    """A fit in progress, as a loss sees it when it tunes itself."""

    source: Source
    eta: Callable[[Block], Array]
    edf: float
    n_iter: int
    workers: int


def needs_weights(kind: str) -> bool:
    """For residuals of a kind, which is checked."""
    return checks.choice("kind", kind, RESIDUAL_KINDS) in ("pearson", "deviance")


def present_sum(values: Array, block: Block) -> float:
    """A weighted sum over the cells that are not missing."""
    values = values if block.weights is None else values * block.weights
    total = values.sum()
    return float(total if total == total else values.sum(where=~np.isnan(block.values)))


@dataclass(frozen=True)
class Loss:
    """A link, a variance and a deviance. Linear predictors here include any offset."""

    name: ClassVar[str]
    link: ClassVar[Link] = Identity()
    linear: ClassVar[bool] = False  # whether the link is the identity
    least_squares: ClassVar[bool] = False  # whether one weighted fit is all it takes
    robust: ClassVar[bool] = False
    counts: ClassVar[bool] = False  # whether it takes exposure
    biased_start: ClassVar[bool] = False  # whether a first fit can lie far below the mean
    known_scale: ClassVar[bool] = False

    def variance(self, mean: Array) -> Array:
        raise NotImplementedError

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        raise NotImplementedError

    def weights_and_slopes(self, mean: Array) -> tuple[Array, Array | float]:
        """If the scale is known: working weights, and their logs' slope in the linear predictor."""
        raise NotImplementedError

    def log_likelihood(self, block: Block, mean: Array, scale: float) -> float:
        """NaN where there is none."""
        return np.nan

    def quantile(self, level: float, mean: Array, variance: Array, block: Block) -> Array:
        """Of a new observation whose mean and variance are given."""
        raise NotImplementedError

    @property
    def n_dispersions(self) -> int:
        """How many parameters of spread are estimated."""
        return int(not self.known_scale)

    @property
    def tunes(self) -> bool:
        """Whether `retune` has anything to do."""
        return self.robust

    def check(self, block: Block, argument: str) -> None:
        """Refuse responses that the family cannot have."""

    def check_all(self, source: Source, argument: str, workers: int) -> None:
        list(source.map(lambda block: self.check(block, argument), workers))

    def guess(self, block: Block) -> Array:
        """Means near the data and inside the family's range."""
        return block.values

    def retune(self, fitting: Fitting) -> Loss:
        """The loss with a better scale or shape, or itself if that is at rest."""
        return self

    def dispersed(self) -> Loss:
        """The loss with its scale estimated, if that is fixed and nothing else stands in for it."""
        return self

    def frozen(self) -> Loss:
        """The loss for a refit, which estimates no shape."""
        return self

    def mean(self, eta: Array, exposure: Array | None = None) -> Array:
        rate = self.link.inverse(eta)
        return rate if exposure is None else rate * exposure

    def working(self, block: Block, eta: Array) -> Working:
        """This may overwrite `eta`."""
        return self._linearised(block, self.mean(eta, block.exposure))

    def _linearised(self, block: Block, mean: Array) -> Working:
        with np.errstate(all="ignore"):
            slope = self.link.slope(mean)
            weights = slope * slope / self.variance(mean)
            if block.weights is not None:
                weights *= block.weights
            deviance = present_sum(self.unit_deviance(block.values, mean), block)
            return Working((block.values - mean) / slope, weights, deviance)

    def start(self, block: Block) -> Block:
        """The block as data on the link scale, less its offset, for a first fit."""
        mean = self.guess(block).astype(float, copy=False)
        with np.errstate(all="ignore"):
            eta = self.link(mean if block.exposure is None else mean / block.exposure)
        residuals, weights, _ = self._linearised(block, mean)
        block = block._replace(values=eta + residuals, weights=weights, exposure=None)
        return less_offset(block)

    def residuals(self, kind: str, block: Block, mean: Array) -> Array:
        raw = block.values - mean
        if kind == "response":
            return raw
        root = 1.0 if block.weights is None else np.sqrt(block.weights)
        with np.errstate(all="ignore"):
            if kind == "working":
                return raw / self.link.slope(mean)
            if kind == "pearson":
                return raw * root / np.sqrt(self.variance(mean))
            return np.sign(raw) * root * np.sqrt(self.unit_deviance(block.values, mean).clip(0))


def less_offset(block: Block) -> Block:
    if block.offset is None:
        return block
    return block._replace(values=block.values - block.offset, offset=None)
