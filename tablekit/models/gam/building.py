"""Turning users' terms into an engine's, given the data."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.labels.axes import Axes
from tablekit._core.sources.blocks import Block
from tablekit._core.sources.source import Source
from tablekit._core.typing import Column
from tablekit.engine import solvers
from tablekit.engine.least_squares import Settings
from tablekit.engine.levels.nesting import Nesting
from tablekit.engine.sizing.plates import ThinPlateSizer, on_splines
from tablekit.engine.sizing.sizers import Budget, Sizer, TensorSizer
from tablekit.models import inputs
from tablekit.models.gam.columns import find_column, holds_labels
from tablekit.models.gam.specs import TermSpec
from tablekit.terms import spacing
from tablekit.terms.bases import Basis, Cubic, Factor, Placement, Whittaker, in_zone
from tablekit.terms.by import ByLevel, Multiplied
from tablekit.terms.coordinates import Scale
from tablekit.terms.linear import Slope
from tablekit.terms.random import Curve, Random
from tablekit.terms.shape import read_shapes, shaped
from tablekit.terms.tensor import Levels, Tensor
from tablekit.terms.term import LabelColumn, Term

_MOST_DISTINCT = 2**16  # values of a column that are kept to place knots among
# Coefficients that the smooths start with between them, and that each has at least.
_FIRST_TOTAL, _FIRST_EACH = 400, 10
_MOST_EACH = 40  # that a group's random curve grows to
MOST_DENSE = 2500  # that a smooth which shares the model with others grows to by itself


class Request(NamedTuple):
    """A term, with its options checked and its columns known to be numbers or labels."""

    spec: TermSpec
    keys: tuple[Hashable, ...]
    by: Hashable
    bases: Sequence[Basis]
    lam: Array
    ready: Term | None = None  # a term of the user's own class
    shapes: Sequence[str | None] = ()

    @property
    def needs(self) -> tuple[Hashable, ...]:
        return self.keys if self.by is None else (*self.keys, self.by)


def read_terms(terms: object, columns: Mapping[Hashable, Column]) -> list[Request]:
    if isinstance(terms, str | TermSpec | Term):
        terms = [terms]
    if not np.iterable(terms) or isinstance(terms, Mapping):
        raise TypeError(f"terms must be a list such as ['x', tk.s('z')], not {terms!r}")
    requests = [_request(term, columns) for term in terms]
    names, meanings = {"intercept"}, set()
    for spec, keys, by, bases, *_ in requests:
        meaning = spec.kind.removeprefix("bare "), frozenset(keys), by, tuple(map(repr, bases))
        if spec.name in names or (meaning in meanings and spec.kind != "own"):
            raise ValueError(
                f"the term {spec.name} is repeated; drop one or, if they differ, give one a name="
            )
        names.add(spec.name)
        meanings.add(meaning)
    return requests


def _request(term: object, columns: Mapping[Hashable, Column]) -> Request:
    if isinstance(term, Term):
        spec = TermSpec("own", term.columns, given_name=term.name)
        return Request(spec, term.columns, None, (), np.full(term.n_lam, np.nan), term)
    if isinstance(term, TermSpec):
        spec = term
    elif isinstance(term, Hashable) and not isinstance(term, Basis) and not callable(term):
        labels = holds_labels(find_column(columns, term, f"the term {term}"))
        spec = TermSpec("bare fe" if labels else "slope", (term,), given_name=str(term))
    else:
        raise TypeError(
            f"a term must be a column's name, or from fe, re, s, te or fs, not {term!r}"
        )
    by, names = spec.by, spec.columns
    if by is not None and holds_labels(find_column(columns, by, f"the term {spec.name}")):
        by = LabelColumn(by)
    if spec.kind == "slope":
        return Request(spec, names, None, (), np.empty(0))
    if spec.kind.endswith("fe"):
        names, by = ((*names, spec.by), None) if isinstance(by, LabelColumn) else (names, by)
        return Request(spec, tuple(map(LabelColumn, names)), by, (), np.zeros(1))
    if spec.kind == "re":
        with np.errstate(divide="ignore"):
            lam = 1 / np.array([np.nan if spec.variance is None else spec.variance])
        return Request(spec, tuple(map(LabelColumn, names)), by, (), lam)
    try:
        if spec.kind == "fs":
            bases = inputs.read_bases(Axes.of_points(names[:1]), spec.k, spec.bases, None)
            if isinstance(bases[0], Factor):
                raise ValueError("a Factor basis makes no curves; use re")
            return Request(spec, (names[0], LabelColumn(names[1])), by, bases, np.full(1, np.nan))
        if spec.kind == "s" and len(names) > 1:
            return Request(spec, names, by, (), inputs.read_lam(Axes.bare((1,)), spec.lam))
        axes = Axes.of_points(names)
        bases = inputs.read_bases(axes, spec.k, spec.bases, spec.penalty)
        keys = (LabelColumn(n) if isinstance(b, Factor) else n for n, b in zip(names, bases))
        lam, shapes = inputs.read_lam(axes, spec.lam), read_shapes(axes, bases, spec.shape)
        return Request(spec, tuple(keys), by, bases, lam, shapes=shapes)
    except (TypeError, ValueError) as error:
        raise type(error)(f"in the term {spec.name}, {error}") from None


class Plan(NamedTuple):
    """A term that may yet grow, and what `by` makes of it."""

    sizer: Sizer
    lam: Array  # which repeats, if the term has more
    finished: Callable[[Term], Term] = lambda term: term


class Builder:
    """`keys` and `scales` describe the source's columns."""

    def __init__(
        self,
        requests: Sequence[Request],
        source: Source,
        keys: Sequence[Hashable],
        scales: Sequence[Scale],
        workers: int,
        settings: Settings,
    ) -> None:
        self.robust = settings.family.robust
        self.banded_plates = settings.solver in ("auto", "banded") and not settings.correlation
        self.requests, self.source, self.keys, self.workers = requests, source, keys, workers
        self.scales = dict(zip(keys, scales))
        self.nesting = Nesting(source, keys, workers, {})
        self.n_smooths = sum(request.spec.kind in ("s", "te") for request in requests)

    @cached_property
    def distinct(self) -> dict[Hashable, Array]:
        """The sorted values of each column that a spline is placed along."""
        pairs = [pair for one in self.requests for pair in zip(one.keys, one.bases)]
        keys = list(dict.fromkeys(key for key, _ in pairs))
        every = any(isinstance(basis, Whittaker | Factor) for _, basis in pairs)
        axes, most = list(map(self.keys.index, keys)), np.inf if every else _MOST_DISTINCT
        return dict(zip(keys, inputs.distinct_coordinates(self.source, self.workers, axes, most)))

    @cached_property
    def n_obs(self) -> int:
        return inputs.count_observations(self.source, self.workers)

    @cached_property
    def centres(self) -> list[float]:
        """For each column, a value that is fitted, so that a constant is exactly zero about it."""

        def middles(block: Block) -> list[float]:
            rows = np.flatnonzero(~np.isnan(block.values))[:1001]
            return [float(np.sort(x[rows])[len(rows) // 2]) for x in block.codes if len(rows)]

        found = next(filter(None, self.source.map(middles, 1)), [])
        checks.require_observations(len(found), "the response")
        return found

    def budget(self, copies: int) -> Budget:
        share = self.n_smooths * copies
        n_obs = max(self.n_obs / share, min(2 * _FIRST_EACH, self.n_obs / copies))
        first = max(_FIRST_TOTAL / share, _FIRST_EACH)
        return Budget(n_obs, first, max(MOST_DENSE / copies, first), not self.robust)

    def levels(self, name: str, keys: Sequence[Hashable]) -> Levels:
        """Of those of the keys that are labels."""
        labels = [key for key in keys if isinstance(key, LabelColumn)]
        return self.nesting.levels(name, labels, [len(self.scales[key].labels) for key in labels])

    def plan(self, request: Request) -> Plan:
        name, by = request.spec.name, request.by
        try:
            if request.spec.kind in ("re", "fs"):
                return self._random(request)
            levels = self.levels(name, [by]) if isinstance(by, LabelColumn) else None
            sizer = self._sizer(request, partial(self.budget, levels.size if levels else 1))
        except ValueError as error:
            named = name in str(error)
            raise ValueError(str(error) if named else f"in the term {name}, {error}") from None

        def finished(term: Term) -> Term:
            term = shaped(term, request.shapes) if isinstance(term, Tensor) else term
            if levels:
                return ByLevel(term, levels)
            return term if by is None else Multiplied(term, by)

        return Plan(sizer, request.lam, finished)

    def _random(self, request: Request) -> Plan:
        spec, by, column = request.spec, request.by, request.keys[0]
        levels, stratified = self.levels(spec.name, request.needs), isinstance(by, LabelColumn)

        def finished(shape: Term) -> Term:
            curve = None
            if isinstance(shape, Tensor) and request.bases:
                curve = Curve.of(column, shape.bases[0], self.distinct[column][[0, -1]])
            term = Random(levels, curve, stratified, spec.variance)
            return term if by is None or stratified else Multiplied(term, by)

        def budget() -> Budget:
            # The groups share their smoothness, so even short ones support a curve.
            return Budget(max(self.n_obs / levels.size, 2 * _FIRST_EACH), _FIRST_EACH, _MOST_EACH)

        shape = request._replace(keys=request.keys[:1])
        return Plan(
            self._sizer(shape, budget) if request.bases else Sizer(levels), request.lam, finished
        )

    def _sizer(self, request: Request, budget: Callable[[], Budget]) -> Sizer:
        spec, keys, name = request.spec, request.keys, request.spec.name
        if request.ready:
            return Sizer(request.ready)
        if spec.kind == "slope":
            return Sizer(Slope(name, keys[0], self.centres[self.keys.index(keys[0])]))
        if spec.kind.endswith("fe"):
            return Sizer(self.levels(name, keys))
        if not request.bases:
            axes = list(map(self.keys.index, keys))
            points = inputs.distinct_points(self.source, self.workers, axes)[0]
            banded = (
                self.banded_plates and spec.k is None and request.by is None and request.lam[0] != 0
            )
            sizer = on_splines(name, keys, points, budget()) if banded else None
            return sizer or ThinPlateSizer(name, keys, points, spec.k, budget())
        bases = [in_zone(basis, self.scales[key].zone) for basis, key in zip(request.bases, keys)]
        penalty = spec.penalty or "integral"
        longest = spacing.IN_CURVE if len(keys) == 1 else spacing.IN_PRODUCT
        placements = [
            Placement(f"{column!r} in {name}", distinct, distinct, penalty, longest)
            for column, distinct in zip(spec.columns, map(self.distinct.__getitem__, keys))
        ]
        # A constant column gets the one function that it can have, whatever k asks for.
        bases = [
            Cubic()
            if len(axis.distinct) == 1 and isinstance(basis, Cubic) and basis.knots is None
            else basis
            for basis, axis in zip(bases, placements)
        ]
        room = partial(solvers.require_room, asked="auto", gridded=False)
        return TensorSizer(name, keys, bases, placements, budget, room)
