"""The two ends of an interval, as writers."""

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.loss import Loss
from tablekit._core.sources.blocks import Block
from tablekit._core.sources.source import Source
from tablekit.engine.model import Writer


def of_mean(centre: Writer, errors: Writer, tail: float, family: Loss | None) -> list[Writer]:
    """From values on the link scale, where they stay if there is no `family`."""
    from scipy.special import ndtri

    def bound(reach: float) -> Writer:
        def write(block: Block, out: Array) -> None:
            centre(block, out)
            out += reach * Source.piece(errors, block)
            if family:
                out[...] = family.mean(out)

        return write

    return [bound(ndtri(tail)), bound(-ndtri(tail))]


def of_observation(
    means: Writer, errors: Writer, tail: float, family: Loss, scale: float
) -> list[Writer]:
    """The family's quantiles, with the variance of the fitted mean added to its own."""

    def bound(level: float) -> Writer:
        def write(block: Block, out: Array) -> None:
            means(block, out)
            with np.errstate(all="ignore"):
                noise = family.variance(out) / (1 if block.weights is None else block.weights)
                variance = scale * noise + Source.piece(errors, block) ** 2
                out[...] = family.quantile(level, out, variance, block)

        return write

    return [bound(tail), bound(1 - tail)]
