"""Evaluating some or all of the terms of a model."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.labels.axes import Axes, as_labels
from tablekit._core.labels.grid import Grid
from tablekit._core.reading.long import columns_of, index_of
from tablekit._core.sources.blocks import Block
from tablekit._core.sources.dask_source import dense_source, is_lazy
from tablekit._core.sources.overlap import traces_of
from tablekit._core.sources.source import Source
from tablekit._core.table import Table
from tablekit._core.threads import serial_blas
from tablekit._core.typing import Column, PerAxis, TableLike
from tablekit.engine.bordered import covariance, new_levels
from tablekit.engine.bordered.design import Design
from tablekit.engine.bordered.model import BorderedModel
from tablekit.engine.model import Writer
from tablekit.models.gam import columns as reading
from tablekit.models.positions import Positions
from tablekit.models.results import beyond
from tablekit.models.results.base import ModelFit
from tablekit.models.results.constraints import Constraints
from tablekit.terms.by import levels_of
from tablekit.terms.random import Random
from tablekit.terms.term import Term

_OFF = 1e-4  # columns that count as collinear can leave a few millionths in the data's own rows


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SumOfTerms(ModelFit):
    """All of a model's terms or some of them, at the rows of a frame or on a grid."""

    _model: BorderedModel
    _roles: Mapping[str, Hashable]  # the names of the response's column, and so on
    _shown: tuple[int, ...] | None = (
        None  # the terms, as they are reported; None for the fit itself
    )
    _keys: Sequence[Hashable] | None = None  # what the codes of the blocks are; None for the data's

    @cached_property
    def _report(self) -> Constraints:
        with serial_blas:
            return Constraints(self._model, self._equations)

    @cached_property
    def _covariance_of_sums(self) -> tuple[Array, Array]:
        """The covariance of the report's sums with the coefficients, and among themselves."""
        with serial_blas:
            across = self._solution.solve(self._report.sums)
            return across, across @ self._report.sums.T

    @property
    def _terms(self) -> list[Term]:
        if self._shown is None:
            return list(self._model.terms)
        return [self._report.terms[i] for i in self._shown]

    @property
    def _chosen(self) -> Array | slice:
        """The places of the shown terms' coefficients."""
        if self._shown is None:
            return slice(None)
        return np.r_[tuple(self._model.slices[i] for i in self._shown)]

    def _with(self, **changes: Sequence[Hashable] | None) -> Self:
        """A view that shares what has been worked out."""
        view = object.__new__(type(self))
        vars(view).update(vars(self), _report=self._report, _solution=self._solution, **changes)
        return view

    def _orders(self, derivative: PerAxis) -> list[int]:
        """A `TermFit` passes orders by column; the whole fit has no derivative."""
        keys = self._model.columns if self._keys is None else self._keys
        return [derivative.get(key, 0) for key in keys] if derivative else []

    def _design(self, derivative: PerAxis) -> Design:
        keys = self._model.columns if self._keys is None else self._keys
        return Design(self._terms, keys, self._orders(derivative))

    def _leaving_open(self, write: Writer, positions: Positions, design: Design) -> Writer:
        """With NaN for values that the data do not determine."""
        report = self._report
        # New rows may break a collinearity that the report has shared out among smooths.
        whole = report.fitted_probe if self._keys is None else report.incidental_probe
        probe = whole if self._shown is None else report.probe[self._chosen]
        if not probe.any():
            return write
        moved = design.writer(probe, positions.levels)

        def marked(block: Block, out: Array) -> None:
            write(block, out)
            out[np.abs(Source.piece(moved, block)) > _OFF] = np.nan

        return marked

    def _evaluator(self, positions: Positions, derivative: PerAxis, coef: Array) -> Writer:
        design = self._design(derivative)
        coef = coef if self._shown is None else self._report.reported(coef)[self._chosen]
        return self._leaving_open(design.writer(coef, positions.levels), positions, design)

    def _variances(self, positions: Positions, derivative: PerAxis) -> Writer:
        design, chosen, levels = self._design(derivative), self._chosen, positions.levels
        parts = [covariance.of_values(self._solution, design, chosen, levels)]
        if self._shown is not None:
            change = self._variance_change()[:, chosen]
            parts.append(design.writer(change, levels, product_of_halves))
        if any(term.random for term in design.terms):
            lam = [own * self._inflation for own in self._lam_of_terms]
            parts.append(new_levels.variances(design, lam, levels))
        write = beyond.widened(_added(parts), self._splines(design), levels)
        return self._leaving_open(write, positions, design)

    def _splines(self, design: Design) -> list[beyond.Spline]:
        return beyond.splines_of(
            design.terms, self._lam_of_terms, design.columns, design.derivative
        )

    @property
    def _inflation(self) -> float:
        """What a shape adds to the scale is no part of the variances."""
        return 1.0 if self._family.known_scale else self._solution.inflation

    @property
    def _lam_of_terms(self) -> list[Array]:
        shown = range(len(self._model.terms)) if self._shown is None else self._shown
        return [self._solution.lam[self._model.lam_slices[i]] for i in shown]

    def _drawn(self, positions: Positions, coef: Array, rng: np.random.Generator) -> Writer:
        design, parts = self._design(None), [self._evaluator(positions, None, coef)]
        if any(term.random for term in design.terms):
            lam = [own * self._inflation / self.scale for own in self._lam_of_terms]
            parts.append(new_levels.draw(design, lam, positions.levels, rng))
        return beyond.bent(_added(parts), self._splines(design), positions.levels, self.scale, rng)

    def _variance_change(self) -> Array:
        """Rows whose values, multiplied half by half, add what the report does to a variance."""
        (across, among), moves = self._covariance_of_sums, self._report.moves.T
        return np.vstack([moves, among @ moves - 2 * across])

    def _at(
        self, data: TableLike, exposure: Column = None, offset: Column = None, unseen: str = "error"
    ) -> tuple[Self, Positions]:
        """The places that a user asks about, and a view that knows their columns."""
        checks.choice("unseen", unseen, ("error", "nan"))
        if data is None:
            if self._table is None:
                raise ValueError("a saved fit leaves its observations behind; pass data")
            view, positions, source = self, Positions(self._table, None), self._table._source
            columns = {name: getattr(source, role, None) for role, name in self._roles.items()}
        elif isinstance(data, Grid):
            (view, positions), columns = self._on_grid(data, unseen), {}
        else:
            columns = columns_of(data)
            view, table = self._on_rows(columns, {}, unseen)
            positions = Positions(table, None)
        exposure = reading.named_or_given(exposure, columns, "exposure")
        return view, self._scaled(
            positions, exposure, reading.named_or_given(offset, columns, "offset")
        )

    def _read(self, columns: Mapping[Hashable, Column], unseen: str) -> dict[Hashable, Array]:
        """The columns that the shown terms need."""
        users = {key: f"the term {term.name}" for term in self._terms for key in term.columns}
        scales, read = dict(zip(self._model.columns, self._scales)), {}
        fixed = {key: f"the term {term.name}" for term in self._terms for key in _fixed_in(term)}
        for key, user in (users | fixed).items():
            name = reading.name_of(key)
            column, argument = (
                reading.find_column(columns, name, user),
                f"column {name!r} of {user}",
            )
            read[key] = reading.read_again(
                column, scales[key], argument, unseen if key in fixed else "new"
            )
        return read

    def _on_rows(
        self, columns: Mapping[Hashable, Column], roles: Mapping[str, Column], unseen: str
    ) -> tuple[Self, Table]:
        read = self._read(columns, unseen)
        # One value stands for a whole column of them.
        count = max(map(len, read.values()), default=0)
        read = {key: np.broadcast_to(x, count) if len(x) == 1 else x for key, x in read.items()}
        names = tuple(map(reading.name_of, read)) or (None,)
        axes = Axes.of_points(names, records=index_of(columns))
        table = reading.rows_table(list(read.values()), axes, columns, roles)
        for term in self._terms if unseen == "error" else ():
            _refuse_unseen_cells(term, read)
        used = (columns[name] for name in names if name in columns)
        return self._with(_keys=list(read) or [None]), table._guarding(traces_of(*used))

    def _on_grid(self, grid: Grid, unseen: str) -> tuple[Self, Positions]:
        if not isinstance(grid.positions, Mapping):
            raise TypeError("a grid for a gam names its columns, as in tk.grid(x=..., site=...)")
        labels = {name: as_labels(one) for name, one in grid.positions.items()}
        read = self._read(labels, unseen)
        keys = {reading.name_of(key): key for key in read}
        if len(keys) < len(read):
            raise ValueError(
                "a column that is read as numbers and as labels needs a frame, not a grid"
            )
        shape = tuple(map(len, labels.values()))
        checks.require_memory(np.prod(shape, dtype=float), "that grid", "ask for fewer positions")
        levels = [read.get(keys.get(name), np.zeros(n)) for name, n in zip(labels, shape)]
        axes = Axes(shape, tuple(labels.values()), tuple(labels), self._axes.library)
        table = Table._of(dense_source(np.broadcast_to(0.0, shape)), axes)
        return self._with(_keys=list(map(keys.get, labels))), Positions(table, levels)

    def _observations(self, data: TableLike, exposure: TableLike, values: bool) -> Positions:
        if data is None:
            return Positions(self._data(None, exposure), None)
        roles: dict[str, Column] = {
            role: name
            for role, name in self._roles.items()
            if role in ("exposure", "offset") or (values and name in columns_of(data))
        }
        if values and "response" not in roles:
            name = self._roles.get("response")
            cure = "fit with a column's name" if name is None else f"add the column {name!r}"
            raise ValueError(f"residuals of other data need the response among them; {cure}")
        roles |= {} if exposure is None else {"exposure": exposure}
        view, table = self._on_rows(columns_of(data), roles, "nan")
        # The fit's own evaluator takes the columns in the order that it was fitted to.
        codes = dict(zip(view._keys or (), table._source.codes))
        source = table._source.replacing(codes=tuple(map(codes.get, self._model.columns)))
        return Positions(Table._of(source, replace(table._axes, names=self.names)), None)


def _added(parts: Sequence[Writer]) -> Writer:
    def write(block: Block, out: Array) -> None:
        parts[0](block, out)
        for part in parts[1:]:
            out += Source.piece(part, block)

    return write


def product_of_halves(rows: Array) -> Array:
    return np.asarray(np.sum(rows[: len(rows) // 2] * rows[len(rows) // 2 :], axis=0))


def _fixed_in(term: Term) -> Sequence[Hashable]:
    """The columns in which the term has no answer for a new label."""
    inner = getattr(term, "inner", term)
    return inner.columns[-1:] * inner.stratified if isinstance(inner, Random) else term.columns


def _refuse_unseen_cells(term: Term, read: Mapping[Hashable, Array]) -> None:
    """Labels that are each known can still meet for the first time, or have had no response."""
    levels = levels_of(term)
    if levels and not is_lazy(*(x := [read[key] for key in levels.columns])):
        unseen = ~levels.find(x)[1] & ~np.isnan(sum(x))
        if unseen.any():
            raise ValueError(
                f"row {unseen.argmax()} has a level of the term {term.name} for which the fit had "
                "no data; pass unseen='nan', or exclude the term"
            )
