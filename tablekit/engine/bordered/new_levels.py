"""What the levels of random terms that a fit has not seen add. `lam` has each term's."""

from collections.abc import Callable, Sequence

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.sources.blocks import Block
from tablekit.engine.bordered.design import Design, points_of
from tablekit.engine.model import Writer


def _writer(
    design: Design,
    lam: Sequence[Array],
    levels: Sequence[Array] | None,
    value: Callable[[int, Array, Sequence[Array]], Array],
) -> Writer:
    """`value` takes a term's number, the spread of its modes in some new rows, and their labels."""

    def write(block: Block, out: Array) -> None:
        codes, total = points_of(block, levels), np.zeros(out.size)
        for i, term in enumerate(design.terms):
            if term.random and (grouping := term.grouping):
                labels = [codes[design.columns.index(key)] for key in grouping.columns]
                new = np.flatnonzero(~grouping.find(labels)[1] & ~np.isnan(sum(labels)))
                if len(new):
                    spread = term.spread(*design.arguments(i, [x[new] for x in codes]), lam[i])
                    total[new] += value(i, spread, [x[new] for x in labels])
        out[...] = total.reshape(out.shape)

    return write


def variances(design: Design, lam: Sequence[Array], levels: Sequence[Array] | None) -> Writer:
    return _writer(design, lam, levels, lambda _, spread, __: np.sum(spread**2, axis=1))


def draw(
    design: Design, lam: Sequence[Array], levels: Sequence[Array] | None, rng: np.random.Generator
) -> Writer:
    """Rows with the same labels get the same effect, in whichever block they are."""
    from scipy.special import ndtri

    seeds = rng.integers(2**64, size=len(design.terms), dtype=np.uint64)

    def value(i: int, spread: Array, labels: Sequence[Array]) -> Array:
        keys = _scrambled(seeds[i] + np.arange(spread.shape[1], dtype=np.uint64))
        for x in labels:
            keys = _scrambled(keys + x.astype(np.int64).view(np.uint64)[:, None])
        return np.asarray(np.sum(spread * ndtri(((keys >> np.uint64(12)) + 0.5) / 2**52), axis=1))

    return _writer(design, lam, levels, value)


def _scrambled(keys: Array) -> Array:
    """The mixing function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return keys
