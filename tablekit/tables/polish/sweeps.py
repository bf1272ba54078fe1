"""The sweeps of a median polish, over dense blocks or long data."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.refusals import refuse_if
from tablekit._core.sources.blocks import Block, DenseBlock, outer_sum
from tablekit._core.sources.source import BLOCK, Source
from tablekit._core.threads import Progress, even_slices, ordered_map, reporting
from tablekit._kernels import graph, polish
from tablekit.tables.terms import Terms

ONE_CALL = 2**16  # cells below which threads cost more than they save
Totals = tuple[float, int, bool]
_Medians = tuple[slice, tuple[Array, float, int, bool]]  # some levels, their medians and totals


class Polished(NamedTuple):
    terms: Terms
    converged: bool
    n_iter: int
    n_obs: int


def require_unit_weights(source: Source, workers: int) -> None:
    refuse_if(source.exposure is not None, "exposure")
    if source.weights is not None:
        others = source.map(lambda b: ((b.weights > 0) & (b.weights != 1)).any(), workers)
        refuse_if(any(others), "polish weights")


def run(
    source: Source, reverse: bool, tol: float, max_iter: int, workers: int, progress: Progress
) -> Polished:
    effects = [np.empty(n) for n in source.shape]
    order = list(range(source.ndim))[:: -1 if reverse else 1]
    whole = np.asarray(source.values) if source.ndim == 2 and source.direct else None
    if whole is not None and reverse:
        whole = whole.T
    if whole is not None and source.size <= ONE_CALL and not progress:
        outcome = polish.matrix(whole, [effects[axis] for axis in order], tol, max_iter)
    else:
        if source.long:
            effects, sweep = _long_sweeps(source, workers)
        else:
            sweep = _dense_sweeps(source, effects, workers)
        if whole is None:
            sample = np.concatenate(list(source.map(_sample, workers)))
        else:
            sample = polish.sample(whole)
        with reporting(progress, "median polish") as tick:

            def steer(turn: int, limit: float) -> Totals:
                totals = sweep(order[turn], limit)
                tick()
                return totals

            outcome = polish.steered(
                steer, [effects[axis] for axis in order], sample, tol, max_iter
            )
    status, overall, n_iter, n_obs = outcome
    if status == polish.STATUS["infinite"]:
        source.refuse_infinite(workers)
    checks.require_observations(n_obs, "table")
    return Polished(Terms(overall, effects), status == polish.STATUS["converged"], n_iter, n_obs)


def _sample(block: Block) -> Array:
    values = block.values
    return polish.sample(values if values.ndim == 2 else values.reshape(1, -1))


def _gather(results: Iterable[_Medians], effect: Array) -> Totals:
    deviation, count, infinite = 0.0, 0, False
    for levels, (medians, part_deviation, part_count, part_infinite) in results:
        effect[levels] = medians
        deviation, count = deviation + part_deviation, count + part_count
        infinite |= part_infinite
    return deviation, count, infinite


def _dense_sweeps(
    source: Source, effects: list[Array], workers: int
) -> Callable[[int, float], Totals]:
    cells = min(2 * BLOCK, max(ONE_CALL // 2, source.size // 8)) if source.direct else BLOCK

    def sweep(axis: int, limit: float) -> Totals:
        offset = outer_sum(effects[:axis] + effects[axis + 1 :])

        def medians(block: DenseBlock) -> _Medians:
            lines = np.moveaxis(block.values, axis, 0).reshape(-1, len(offset))
            return block.place[axis], polish.row_medians(lines, offset, limit)

        return _gather(source.map(medians, workers, cells=cells, levels_of=axis), effects[axis])

    return sweep


def sorted_by_level(
    values: Array, codes: Sequence[Array], shape: Sequence[int], axis: int
) -> tuple[Array, Array, Array]:
    """Long data as the kernel takes it: values, level starts, and places of the other effects."""
    order, starts = graph.order_by(codes[axis], shape[axis])
    others = np.empty((len(values), len(codes) - 1), np.intp)
    for column, other in enumerate(a for a in range(len(codes)) if a != axis):
        np.add(codes[other][order], sum(shape[:other]), out=others[:, column], dtype=np.intp)
    return values[order], starts, others


def _long_sweeps(
    source: Source, workers: int
) -> tuple[list[Array], Callable[[int, float], Totals]]:
    (block,), shape = source.map(lambda block: block, 1, cells=source.size), source.shape
    joined = np.empty(sum(shape))
    effects = np.split(joined, np.cumsum(shape)[:-1])
    workers = workers if source.size > ONE_CALL else 1
    sortings = list(
        ordered_map(
            lambda axis: sorted_by_level(block.values, block.codes, shape, axis),
            range(len(shape)),
            workers,
        )
    )

    def sweep(axis: int, limit: float) -> Totals:
        values, starts, others = sortings[axis]

        def medians(levels: slice) -> _Medians:
            own = starts[levels.start : levels.stop + 1]
            return levels, polish.level_medians(values, own, others, joined, limit)

        parts = even_slices(shape[axis], shape[axis] * ONE_CALL // source.size)
        return _gather(ordered_map(medians, parts, workers), effects[axis])

    return effects, sweep
