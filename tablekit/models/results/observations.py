"""A bounded sample of a fit's data, for looking at."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.sources.blocks import Block, CodedBlock, masked
from tablekit.models.positions import Positions, coordinates_of

Box = Mapping[int, tuple[float, float]]  # the least and greatest coordinate, for some axes
SIZE = 20_000
_SALT = 0x9E3779B97F4A7C15


class Observations(NamedTuple):
    """Some of a fit's observations, in the data's order, as plain arrays.

    `coordinates` has one array for each of the fit's `names`; see `Domain`. `fitted` includes
    exposure and offset. `weights`, `exposure` and `offset` are None if the data had none.
    """

    coordinates: Sequence[Array]
    response: Array
    fitted: Array
    residuals: Array
    weights: Array | None
    exposure: Array | None
    offset: Array | None

    @classmethod
    def of(cls, rows: CodedBlock, fitted: Array, residuals: Array) -> Observations:
        extras = rows.weights, rows.exposure, rows.offset
        return cls(rows.codes, rows.values, fitted, residuals, *extras)


def fixed_rng(*key: int) -> np.random.Generator:
    """The same stream each time, but not seed 0's: that may well have made the data."""
    return np.random.default_rng([_SALT, *key])


def sample_rows(
    positions: Positions, size: int, workers: int, within: Box | None = None
) -> CodedBlock:
    """The rows that are present, or a fixed random sample; a stride could echo a table's shape.

    Their codes are coordinates, or level numbers if `positions` has no coordinates for its levels.
    """
    table, levels = positions

    def draw(block: Block) -> tuple[Array, CodedBlock]:
        rng = fixed_rng(*(part.start for part in block.place))
        placed = coordinates_of(block, levels) if within else ()
        for axis, (low, high) in (within or {}).items():
            block = masked(block, (placed[axis] < low) | (placed[axis] > high))
        rows = block.observed()
        return _lowest([(rng.random(len(rows.values)), rows)], size)

    parts = []
    with table._naming_cells():
        for part in table._source.map(draw, workers):
            parts.append(part)
            if sum(len(keys) for keys, _ in parts) > 2 * size:
                parts = [_lowest(parts, size)]
    rows = _lowest(parts, size)[1]
    codes, values = tuple(coordinates_of(rows, levels)), rows.values.astype(float, copy=False)
    return rows._replace(place=(slice(0, len(values)),), codes=codes, values=values)


def _lowest(parts: Sequence[tuple[Array, CodedBlock]], size: int) -> tuple[Array, CodedBlock]:
    """Of some rows with random keys, those with the lowest."""
    keys, rows = parts[0]
    if len(parts) > 1:
        keys = np.concatenate([own for own, _ in parts])
        _, codes, *columns = zip(*(own for _, own in parts))
        values, *extras = (None if own[0] is None else np.concatenate(own) for own in columns)
        assert values is not None
        rows = CodedBlock((), tuple(map(np.concatenate, zip(*codes))), values, *extras)
    if len(keys) <= size:
        return keys, rows
    kept = np.sort(np.argpartition(keys, size)[:size])
    return keys[kept], rows.take(kept)
