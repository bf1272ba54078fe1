"""The normal equations of a thin plate spline."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.sources.blocks import CodedBlock
from tablekit._core.sources.source import Source
from tablekit._core.threads import even_slices
from tablekit.engine.tensor_equations import Undetermined
from tablekit.linalg._kronecker import modes_of
from tablekit.terms.radial_basis import RadialBasis

RUN = 256  # points whose radial functions stay in cache
_BLOCK = 2**12


def _sums(
    source: Source,
    workers: int,
    function: Callable[[Array, Array, Array], Sequence[Any]],
    run_length: int,
) -> list[Any]:
    """Totals of ``function(x, y, root of weight)`` over runs of points."""

    def one(block: CodedBlock) -> list[Any]:
        block = block.observed()
        x, root = (
            np.column_stack(block.codes),
            np.ones(len(block.values)) if block.weights is None else block.weights**0.5,
        )
        runs = (
            function(x[run], block.values[run], root[run])
            for run in even_slices(len(x), run_length)
        )
        return _added(runs)

    return _added(source.map(one, workers, cells=_BLOCK))


def _added(parts: Any) -> list[Any]:
    totals = list(next(parts))
    for part in parts:
        totals = [total + own for total, own in zip(totals, part)]
    return totals


class RadialEquations(NamedTuple):
    """For the data less their best polynomial, whose coefficients are `trend`."""

    gram: Any  # of the mixed functions; None if it was not asked for
    rhs: Array  # of the raw functions
    squares: float
    trend: Array
    total: float  # the squares of the data themselves
    n_obs: int


def radial_equations(
    basis: RadialBasis, source: Source, workers: int, with_gram: bool
) -> RadialEquations:
    def of_trend(x: Array, y: Array, weight: Array) -> Sequence[Any]:
        design, y = basis.polynomials(basis.scaled(x)) * weight[:, None], y * weight
        return design.T @ design, y @ design, y @ y, len(y)

    def of_all(x: Array, y: Array, weight: Array) -> Sequence[Any]:
        radial, polynomials = basis.raw(x)
        left = (y - polynomials @ trend) * weight
        rhs = np.append(left * weight @ radial, left * weight @ polynomials)
        if not with_gram:
            return 0, rhs, left @ left
        design = basis.mixed(radial, polynomials, basis.mixing) * weight[:, None]
        return design.T @ design, rhs, left @ left

    with np.errstate(invalid="ignore", over="ignore"):
        gram, rhs, total, n_obs = _sums(source, workers, of_trend, _BLOCK)
    if not math.isfinite(total):
        source.refuse_infinite(workers, "y")
    scale = 1 / np.sqrt(gram.diagonal().clip(1e-300))
    if np.linalg.eigvalsh(gram * scale * scale[:, None])[0] < 1e-12:
        raise Undetermined("the points lie on a line or a plane, or one is very far from the rest")
    trend = np.linalg.solve(gram, rhs)
    return RadialEquations(*_sums(source, workers, of_all, RUN), trend, total, n_obs)  # type: ignore[call-arg]


def in_modes(basis: RadialBasis, root: Array, gram: Array) -> tuple[RadialBasis, Array]:
    """The same span, in functions that the data make orthonormal and the penalty diagonal."""
    scale = 1 / np.sqrt(gram.diagonal())
    gram = gram * scale * scale[:, None]
    # Knots that nearly coincide leave directions that only the penalty holds.
    gram[np.diag_indices(len(root))] += 1e-13
    modes = modes_of(root * scale, gram, root.shape[1] - len(root))
    return basis._replace(mixing=basis.mixing * scale @ modes.vectors), modes.values
