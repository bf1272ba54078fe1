"""The normal equations of whitened rows, in each layout that a model can have."""

import copy
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from operator import iadd

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.threads import even_slices, ordered_map
from tablekit._kernels import pairs as kernels
from tablekit.engine.bordered.design import Design, Packed
from tablekit.engine.bordered.equations import BlockSums, BorderedGram, Known, Run
from tablekit.engine.bordered.model import BorderedModel
from tablekit.engine.correlated.series import Pairs, Series, TableSeries
from tablekit.engine.correlated.structure import moving_axes
from tablekit.engine.levels.forest import Forest
from tablekit.engine.levels.gram import LevelSums, Reach
from tablekit.engine.model import TensorModel
from tablekit.engine.solvers.dense import DenseTensorModel
from tablekit.linalg._tensor import band_to_dense
from tablekit.terms.rows import contract, design_matrix
from tablekit.terms.tensor import Tensor

Gram = Array | BorderedGram
# From some pairs and their residuals, to X'X and X'r.
Summer = Callable[[Pairs, Array], tuple[Gram, Array]]

_BANDS_AT_ONCE = 2**20  # entries
_SHARES = 4  # into which a pass is cut, whatever the number of workers


class BandSummer:
    """Sums along one axis for each line on which the others are constant, and then over lines."""

    def __init__(self, term: Tensor, series: Series, columns: Sequence[Hashable]) -> None:
        x = [series.codes[columns.index(key)] for key in term.columns]
        self.axis = next(iter(moving_axes(term, series, columns)), 0)
        self.others = list(term.bases)
        self.basis = self.others.pop(self.axis)
        self.rows = self.basis.rows(x.pop(self.axis))
        fresh = np.zeros(len(series), bool)
        for own in x:
            fresh[1:] |= own[1:] != own[:-1]
        self.lines, fresh[0] = np.cumsum(fresh, dtype=np.intp), True
        self.across = [basis.rows(own[fresh]) for basis, own in zip(self.others, x)]

    def __call__(self, pairs: Pairs, residuals: Array) -> tuple[Array, Array]:
        size, band, lines = self.basis.size, self.basis.band, self.lines[pairs.later]
        gram = np.zeros([*(b.size * b.band for b in self.others), size * band])
        rhs = np.zeros([*(b.size for b in self.others), size])
        for own in even_slices(int(self.lines[-1]) + 1, max(_BANDS_AT_ONCE // (size * band), 1)):
            run, count = slice(*np.searchsorted(lines, [own.start, own.stop])), own.stop - own.start
            bands, sums = np.zeros((count, size, band)), np.zeros((count, size))
            given = *pairs.take(run), residuals[run], lines[run] - own.start
            kernels.band(*self.rows[:2], *given, bands, sums)
            if across := [rows.take(own) for rows in self.across]:
                squared = [rows.squared(b.band) for rows, b in zip(across, self.others)]
                bands = design_matrix(squared).T @ bands.reshape(count, -1)
                sums = design_matrix(across).T @ sums
            gram += bands.reshape(gram.shape)
            rhs += sums.reshape(rhs.shape)
        return np.moveaxis(gram, -1, self.axis).copy(), np.moveaxis(rhs, -1, self.axis).copy()


class TableSummer:
    """Every line has the same pairs, so the Gram matrix is a product with that of one line."""

    def __init__(self, term: Tensor, series: TableSeries, dense: bool) -> None:
        self.axis, self.dense, self.bases = series.axis, dense, term.bases
        self.rows = [basis.rows(x) for basis, x in zip(term.bases, series.codes)]
        self.grams = [rows.gram(basis.band) for rows, basis in zip(self.rows, term.bases)]
        self.line = self.rows.pop(self.axis)

    def _gram(self, pairs: Pairs) -> Array:
        size, n = self.line.size, len(pairs.later)
        band = size if self.dense else self.bases[self.axis].band
        own, nothing = np.zeros((1, size, band)), np.zeros(n)
        kernels.band(*self.line[:2], *pairs, nothing, np.zeros(n, np.intp), own, own[..., 0].copy())
        grams = [*self.grams[: self.axis], own[0], *self.grams[self.axis + 1 :]]
        if self.dense:
            return reduce(np.kron, map(band_to_dense, grams))
        return np.asarray(reduce(np.multiply.outer, [gram.ravel() for gram in grams]))

    def __call__(self, pairs: Pairs, residuals: Array) -> tuple[Array, Array]:
        across = contract(residuals.reshape(*(len(own.first) for own in self.rows), -1), self.rows)
        later, earlier = (
            contract(across * amounts, [*[None] * len(self.rows), self.line.take(levels)])
            for levels, amounts in [(pairs.later, pairs.own), (pairs.earlier, pairs.carried)]
        )
        return self._gram(pairs), np.moveaxis(later + earlier, -1, self.axis).copy()


class BorderedSummer:
    """A core of levels is constant within each series, so a pair reaches one path of it."""

    def __init__(self, model: BorderedModel, series: Series, sparse: bool, workers: int) -> None:
        self.model, self.series, self.sparse, self.workers = model, series, sparse, workers
        self.design, core = model._summed, model.core and model.core.structure
        self.forest = core if isinstance(core, Forest) else None
        self.tensor = core if isinstance(core, Tensor) else None
        self.band = self.tensor and BandSummer(self.tensor, series, model.columns)
        self.copies = self._copies(self.design)
        self.paired = copy.copy(self.design)
        self.paired.widths = self.design.widths.repeat(self.copies)
        self.paired.n_core_strips = int(self.copies[: self.design.n_core_strips].sum())

    def _copies(self, design: Design) -> Array:
        """Two for each strip that can move between neighbours, else one."""
        copies = np.ones(len(design.widths), np.intp)
        for i in sorted(design.slots, key=lambda i: design.slots[i].slot):
            term = design.terms[i]
            moves = term.size > 1 and moving_axes(term, self.series, design.columns)
            copies[design.slots[i].slot :] = 2 if moves else 1
        return copies

    def _run(self, pairs: Pairs) -> Run:
        design, (later, earlier) = self.design, pairs[:2]
        if later[-1] - earlier[0] < 2 * len(later):  # neighbours share their rows
            rows: slice | Array = slice(earlier[0], later[-1] + 1)
            pairs = pairs._replace(later=later - earlier[0], earlier=earlier - earlier[0])
        else:
            rows, places = np.append(later, earlier), np.arange(len(later))
            pairs = pairs._replace(later=places, earlier=places + len(later))
        codes = [x[rows] for x in self.series.codes]
        firsts, values = kernels.strips(*design.packed(codes)[:2], *pairs, self.copies)
        dense = design.dense_rows(codes)
        dense = (
            pairs.own[:, None] * dense[pairs.later] + pairs.carried[:, None] * dense[pairs.earlier]
            if design.dense
            else dense[: len(later)]
        )
        reach = Reach.of(self.forest, design.columns, codes) if self.forest else None
        reach = reach and Reach(reach.nodes.take(pairs.later, 1), pairs.of(reach.values))
        return Run(Packed(firsts, values, []), dense, reach)

    def __call__(self, pairs: Pairs, residuals: Array) -> tuple[BorderedGram, Array]:
        forest, design, known = self.forest, self.paired, Known(None, self.model.totals)

        def one(share: slice) -> BlockSums:
            levels = LevelSums(forest, design, 1, True, self.sparse) if forest else None
            sums = BlockSums(design, self.tensor, known, levels)
            sums.band = np.zeros(0)  # which `self.band` sums
            for run in design.runs(share.stop - share.start):
                run = slice(share.start + run.start, share.start + run.stop)
                sums.add(self._run(pairs.take(run)), residuals[run], None)
            return sums

        # A share must outweigh the arrays that it fills.
        least = max(2**12, self.model.n_border * self.model.shape[0] // 16)
        shares = even_slices(len(residuals), max(-(-len(residuals) // _SHARES), least))
        total = reduce(iadd, ordered_map(one, shares, self.workers))
        rhs, gram = total.unpadded(design.size - (self.tensor.size if self.tensor else 0))
        return gram._replace(core=self.band(pairs, residuals)[0]) if self.band else gram, rhs


def summer_of(model: object, series: Series, like: Gram, workers: int) -> Summer:
    """`like` is a Gram matrix of the model, whose layout the sums will have."""
    if isinstance(model, BorderedModel) and isinstance(like, BorderedGram):
        return BorderedSummer(model, series, not isinstance(like.cross, np.ndarray), workers)
    assert isinstance(model, TensorModel)
    (term,) = model.terms
    assert isinstance(term, Tensor)
    if isinstance(series, TableSeries):
        return TableSummer(term, series, isinstance(model, DenseTensorModel))
    if not isinstance(model, DenseTensorModel):
        return BandSummer(term, series, term.columns)
    alone, shape = BorderedModel([term], [model.wanted], term.columns), model.shape
    alone.totals = np.empty(0)
    bordered = BorderedSummer(alone, series, False, workers)

    def dense(pairs: Pairs, residuals: Array) -> tuple[Array, Array]:
        gram, rhs = bordered(pairs, residuals)
        return gram.border, rhs.reshape(shape)

    return dense
