"""A smooth as its mean, its main effects and their interaction."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.sources.blocks import Block
from tablekit._kernels import kronecker
from tablekit.models.positions import Positions
from tablekit.terms.rows import Rows, contract, expand
from tablekit.terms.tensor_basis import TensorBasis


class Decomposition(NamedTuple):
    """The smooth is `mean`, plus each axis's entry of `effects`, plus `interaction`."""

    mean: float
    effects: tuple[Any, ...]
    interaction: Any


def _sums(rows: list[Rows]) -> list[Array]:
    return [contract(np.ones(len(own.first)), [own]) for own in rows]


def decompose(
    coef: Array, positions: Positions, space: TensorBasis, filled: Callable[..., Any], workers: int
) -> Decomposition:
    source, placed = positions.table._source, replace(space, fill=0.0)
    everywhere = [slice(None)] * coef.ndim

    def sums(block: Block) -> list[Array]:
        return _sums(placed.rows(block.codes))

    if source.long:
        totals = [np.sum(parts, axis=0) for parts in zip(*source.map(sums, workers))]
    else:
        totals = _sums(placed.rows(everywhere))
    # Every basis sums to one, so averages and constants can be taken on the coefficients.
    averages = [(total / np.sum(total))[None] for total in totals]
    mean = kronecker.apply(averages, coef).item()
    mains = [
        kronecker.apply([*averages[:a], None, *averages[a + 1 :]], coef) - mean
        for a in range(coef.ndim)
    ]

    def values(part: Array) -> Any:
        return filled(positions, partial(space.write, np.broadcast_to(part, coef.shape).copy()))

    if source.long:
        effects = tuple(map(values, mains))
    else:
        along, rows = positions.table._axes.along, space.rows(everywhere)
        effects = tuple(
            along(axis, expand(main.ravel(), [rows[axis]])) for axis, main in enumerate(mains)
        )
    return Decomposition(mean, effects, values(coef - mean - sum(mains)))
