"""Which values a scale of colours or heights spans, and whether by their logarithms."""

from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.links import Log
from tablekit._core.losses.loss import Loss

_CROWDED = 0.05  # of a plain scale, within which half of the values are one colour
_DEEPEST = 1e-5  # of the top of a log scale; where counts are all zero a fit falls without end
_SLACK = 0.1  # of a range, which it may grow by so that nothing is cut off


class Colours(NamedTuple):
    low: float
    high: float
    log: bool = False
    diverging: bool = False


def on_link_scale(quantity: str, family: Loss) -> str:
    if family.linear:
        return quantity
    return f"{quantity} ({'log' if isinstance(family.link, Log) else 'logit'} scale)"


def spans_decades(values: Array) -> bool:
    """Whether these look like rates or counts that a plain scale would crowd at its foot."""
    positive = values[values > 0]
    if not len(positive) or (values < 0).any():
        return False
    middle, top = np.quantile(positive, [0.5, 0.99])
    return bool(middle < _CROWDED * top)


def use_log(asked: bool | None, natural: bool, values: Array) -> bool:
    """`natural` is the default."""
    if asked and ((values < 0).any() or not (values > 0).any()):
        raise ValueError("log=True needs values above zero, and none below; leave it out")
    return bool(asked or (asked is None and natural and (values > 0).any()))


def sequential(values: Array, log: bool, at_data: Array | None = None) -> Colours:
    """Spanning the values where there are data, since a smooth runs wild beyond them."""

    def ends(own: Array) -> Array:
        own = own[np.isfinite(own) & (own > 0 if log else True)]
        own = np.log(own) if log else own
        return np.array([own.min(), own.max()]) if len(own) else np.full(2, np.nan)

    limits = np.nan_to_num(ends(values))
    if at_data is not None:
        inner = ends(at_data)
        far = (np.abs(limits - inner) > _SLACK * np.ptp(inner)) & (np.ptp(inner) > 0)
        limits = np.where(far, inner, limits)
    low, high = np.exp(limits) if log else limits
    return Colours(max(low, _DEEPEST * high) if log else low, high, log)


def centred(values: Array, at_data: Array | None = None) -> Colours:
    """As `sequential`, with zero in the middle."""
    low, high, *_ = sequential(values, False, at_data)
    reach = max(-low, high) or 1.0
    return Colours(-reach, reach, diverging=True)
