"""How many coefficients each term gets: as asked, or as many as the data turn out to need."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit.engine.model import Usage
from tablekit.engine.sizing.ruler import Ruler
from tablekit.linalg._tensor import TensorLayout
from tablekit.terms.axis_basis import AxisBasis
from tablekit.terms.bases import Basis, Cyclic, Factor, Placement, PSpline, Whittaker
from tablekit.terms.tensor import Tensor
from tablekit.terms.term import Term

GROW_AT = 0.6  # a basis that uses this share of its coefficients gets more, while that is cheap
NEARLY_ALL = 0.85  # and at this share, a cap is worth a warning
_CHEAP = 6e9  # operations in a banded factorisation
_PILOT = 6  # times fewer coefficients
_QUICK = 120  # of those, whose search costs no more than the rest of a small fit
_FEW = 20  # knots along an axis, which most curves do not outgrow
KNOTS = 2.0  # for each half wave that a spline follows well
_MOST = 2e6  # coefficients
_LONGEST = 1500  # an axis that is smoothed together with another
_FEW_BINS, _BINS = 2**15, 2**21


class Budget(NamedTuple):
    """The coefficients that a term may start with and grow to, if the data are enough."""

    n_obs: float
    first: float = np.inf
    most: float = _MOST
    pilot: bool = False  # whether a far cheaper basis is tried before the first


class Freedom(NamedTuple):
    """What the last fit shows of how far a term may grow."""

    dense: bool  # whether it shares a dense block with other terms
    banded: bool  # whether no other solver may take over
    diagonal: bool


class Axis(NamedTuple):
    """One along which a term can have structure, in frequencies: half waves across its range."""

    title: str
    ruler: Ruler
    covered: float
    most: float  # that a larger basis could have
    open: bool = True


class Sizer:
    """A term that may grow. This one is fixed."""

    def __init__(self, term: Term) -> None:
        self.term = term

    def axes(self) -> list[Axis]:
        """None, unless some size is open."""
        return []

    def lattices(self, n_obs: float, gridded: bool, fine: bool) -> list[tuple[int, ...]]:
        """Numbers of bins: fine along all axes, and along each open one with the others coarse."""
        axes, shapes = self.axes(), []
        counts = np.array([axis.ruler.n_values for axis in axes], float)
        finest = np.minimum(counts, [math.ceil(2 * axis.most) for axis in axes])
        room = min(_BINS, counts.prod() if gridded else n_obs)
        room = room if fine else min(room, max(n_obs / 16, _FEW_BINS))
        shapes.append(_shared_out(counts if gridded or len(axes) == 1 else finest, room))
        for i, axis in enumerate(axes):
            if axis.most > axis.covered and shapes[0][i] < finest[i]:
                own = int(min(finest[i], max(room / 4, shapes[0][i])))
                others = [min(n, one.covered) for n, one in zip(counts, axes) if one is not axis]
                coarse = _shared_out(np.array(others), room / own)
                shapes.append((*coarse[:i], own, *coarse[i:]))
        return [shape for shape in dict.fromkeys(shapes) if math.prod(shape) > 2]

    def grow(self, usage: Usage, reach: Sequence[int], freedom: Freedom) -> bool:
        """Replace `term` by a larger one, if it needs more knots and may have them.

        The residuals have structure up to the frequencies in `reach`, if that has any.
        """
        return False

    def leave_pilot(self) -> bool:
        """Replace a pilot `term` by the first in earnest. Returns whether it was one."""
        return False

    def hold(self, axis: int, size: float) -> bool:
        """Keep an axis to this size at most. Returns whether that changed `term`."""
        return False

    def saturated(self, usage: Usage) -> list[int]:
        """The axes that could be larger, and use nearly all their coefficients."""
        return []

    def size_along(self, axis: int) -> int:
        return self.term.size


def _shared_out(wanted: Array, room: float) -> tuple[int, ...]:
    """As even as can be, with a product of about `room` at most, and quick to transform."""
    from scipy.fft import next_fast_len

    sizes = np.ones(len(wanted), int)
    for done, axis in enumerate(np.argsort(wanted)):
        share = (room / sizes.prod()) ** (1 / (len(wanted) - done))
        sizes[axis] = max(min(wanted[axis], next_fast_len(int(share + 1e-9), real=True)), 1)
    return tuple(sizes.tolist())


def planned_layout(specs: Sequence[Basis], sizes: Sequence[int]) -> TensorLayout:
    def band(spec: Basis) -> int:
        if isinstance(spec, PSpline | Whittaker):
            return 1 + max(spec.order, getattr(spec, "degree", 0))
        return 1 if isinstance(spec, Factor) else 4

    widths = [min(band(spec), size) for spec, size in zip(specs, sizes)]
    return TensorLayout(sizes, widths, [isinstance(spec, Cyclic) for spec in specs])


class TensorSizer(Sizer):
    term: Tensor
    shares: Mapping[int, float] = {}  # by axis: its knots over the others', as they rise together
    after_pilot: list[int] | None = None  # the sizes that come next, if these are too few

    def __init__(
        self,
        name: str,
        columns: Sequence[Hashable],
        specs: Sequence[Basis],
        axes: Sequence[Placement],
        budget: Callable[[], Budget],
        require_room: Callable[[TensorLayout], None],
    ) -> None:
        """The `budget` may cost a pass over the data, so it is asked only if a size is open."""
        self.name, self.columns, self.specs, self.placements = name, columns, specs, axes
        self.require_room = require_room
        # The least and the greatest size of each axis.
        self.limits = [
            (len(axis.distinct),) * 2
            if isinstance(spec, Whittaker | Factor)
            else (spec.k, spec.k)
            if spec.k
            else spec._sizes(len(axis.distinct))
            for spec, axis in zip(specs, axes)
        ]
        self.open = [axis for axis, (least, most) in enumerate(self.limits) if least < most]
        self.longest = _MOST if sum(not isinstance(s, Factor) for s in specs) == 1 else _LONGEST
        self.grown: set[int] = set()
        self.bases: dict[tuple[int, int], AxisBasis] = {}  # the latest, by axis and size
        sizes = [least for least, _ in self.limits]
        self.budget = budget() if self.open else Budget(0)
        if self.open:
            # Start large: a small basis cannot see the fine wave that would call for a larger one.
            flops = min(max(2000.0 * self.budget.n_obs, 1e8), 1e9)
            most = min(self.budget.n_obs / 2, self.budget.first, self.budget.most)
            within = partial(self._largest, sizes, dict.fromkeys(self.open, 1000))
            sizes = within(most, flops)
            least = _FEW ** len(self.open) if self.budget.first < np.inf else _QUICK  # if dense
            if self.budget.pilot and (pilot := math.prod(sizes) / _PILOT) >= least:
                self.after_pilot, sizes = sizes, within(pilot, flops)
        self._compile(sizes)

    def _compile(self, sizes: Sequence[int]) -> None:
        if math.prod(sizes) * 4 ** len(sizes) > 2**20:
            self.require_room(planned_layout(self.specs, sizes))
        # An axis that keeps its size keeps its modes, which are slow to find.
        known = [self.bases.get(pair) for pair in enumerate(sizes)]
        parts = zip(known, self.specs, sizes, self.placements)
        bases = [own or spec._compile(k, axis) for own, spec, k, axis in parts]
        self.bases = dict(zip(enumerate(sizes), bases))
        self.term = Tensor(self.name, self.columns, bases)

    def _largest(
        self, base: Sequence[int], wanted: Mapping[int, float], most: float, flops: float
    ) -> list[int]:
        """`base`, with some axes raised together towards the sizes `wanted`, as the caps allow."""
        tops = {axis: int(min(k, self.limits[axis][1], self.longest)) for axis, k in wanted.items()}

        def sizes(k: int) -> list[int]:
            raised = {a: min(math.ceil(k * self.shares.get(a, 1)), top) for a, top in tops.items()}
            return [max(own, raised.get(axis, 0)) for axis, own in enumerate(base)]

        high = max(int(top / self.shares.get(axis, 1)) for axis, top in tops.items())
        low, n_obs = 0, self.budget.n_obs
        while low < high:
            middle = (low + high + 1) // 2
            layout = planned_layout(self.specs, sizes(middle))
            fits = layout.size <= most and layout.flops <= flops
            # A curve needs three knots, however few the data and many the axes.
            fits = fits or (middle <= 3 and layout.size < min(n_obs, 2500))
            # And a few dozen residuals cannot be relied on to show a wave that three would miss.
            fits = fits or (middle <= 5 and layout.size <= min(2 * n_obs, 25, self.budget.first))
            low, high = (middle, high) if fits else (low, middle - 1)
        return sizes(low)

    @cached_property
    def _rulers(self) -> list[Ruler]:
        rulers = []
        for column, spec, (_, distinct, *_) in zip(self.columns, self.specs, self.placements):
            if isinstance(spec, Cyclic):
                (start, end), seen = spec.period, distinct
                count = len(np.unique((seen - start) % (end - start)))
                rulers.append(Ruler(column, np.array([start, end]), count, end - start))
            else:
                rulers.append(Ruler.by_rank(column, distinct))
        return rulers

    def axes(self) -> list[Axis]:
        found = []
        for axis, (ruler, k) in enumerate(
            zip(self._rulers, self.term.penalty.shape) if self.open else ()
        ):
            most: float = self.limits[axis][1] if axis in self.open else k
            covered = k if k >= ruler.n_values else k / KNOTS
            # Beyond the longest axis, structure still calls for a warning.
            most = min(most, 2 * self.longest) if most > k else covered
            title = self.placements[axis].title
            found.append(Axis(title, ruler, math.ceil(covered), math.ceil(most), axis in self.open))
        return found

    def size_along(self, axis: int) -> int:
        return self.term.penalty.shape[axis]

    def hold(self, axis: int, size: float) -> bool:
        sizes, least = list(self.term.penalty.shape), self.limits[axis][0]
        k = int(max(min(sizes[axis], size), least))
        self.limits[axis], changed, sizes[axis] = (least, k), k < sizes[axis], k
        if changed:
            self._compile(sizes)
        return changed

    def _used(self, usage: Usage) -> dict[int, float]:
        """How many degrees of freedom the fit would spend along each open axis alone."""
        bases, penalty = self.term.bases, self.term.penalty
        axes = [axis for axis in self.open if bases[axis].root is not None]
        if len(penalty.axes) == 1:
            return {axis: usage.edf * bases[axis].size / self.term.size for axis in axes}
        density = usage.weight / penalty.volume
        return {
            axis: float(np.sum(density / (density + usage.lam[axis] * bases[axis].modes.values)))
            for axis in axes
        }

    def _using(self, share: float, used: Mapping[int, float]) -> list[int]:
        """The axes that could be larger, and use this share of their penalised coefficients."""
        bases = ((axis, self.term.bases[axis]) for axis in used)
        return [
            axis
            for axis, basis in bases
            if used[axis] - basis.nullity > share * (basis.size - basis.nullity)
            and basis.size < self.limits[axis][1]
        ]

    def leave_pilot(self) -> bool:
        sizes, self.after_pilot = self.after_pilot, None
        if sizes:
            self._compile(sizes)
        return sizes is not None

    def saturated(self, usage: Usage) -> list[int]:
        return self._using(NEARLY_ALL, self._used(usage)) if self.open else []

    def grow(self, usage: Usage, reach: Sequence[int], freedom: Freedom) -> bool:
        if not self.open:
            return False
        used, sizes, n_obs = self._used(usage), self.term.penalty.shape, self.budget.n_obs
        most = self.budget.most if freedom.dense else _MOST
        busy = {axis: 2.0 * sizes[axis] for axis in self._using(GROW_AT, used)}
        seen = zip(range(len(sizes)), reach, self.axes())
        # With little noise, even what a basis covers leaves a trace, so a step is never small.
        shown = {
            a: max(KNOTS * top + 2, 1.5 * sizes[a]) for a, top, own in seen if top > own.covered
        }
        shown = {axis: 1.5 * sizes[axis] for axis in self._using(NEARLY_ALL, used)} | shown
        if self.after_pilot and (busy or shown):
            larger = [max(k, int(KNOTS * used.get(axis, 0)) + 1) for axis, k in enumerate(sizes)]
            larger = list(map(min, larger, self.after_pilot))
            # A second pilot must add enough, and still be far cheaper than the first in earnest.
            if shown or not self.term.size < math.prod(larger) < math.prod(self.after_pilot) / 2:
                return self.leave_pilot()
            self._compile(larger)
            return True
        for wanted, room, flops in (
            # What the residuals show is followed whichever solver that takes.
            (busy | shown if shown else {}, 2 * n_obs, _CHEAP if freedom.banded else np.inf),
            (busy, n_obs / 2, np.inf if freedom.diagonal else _CHEAP),
        ):
            if not (wanted := {a: k for a, k in wanted.items() if sizes[a] < self.limits[a][1]}):
                continue
            # Axes with coefficients to spare make room for the others.
            spare = set(used) - set(wanted) - self.grown
            needed = [int(KNOTS * top) + 2 for top in reach] or [0] * len(sizes)
            base = [
                min(k, max(8, int(3 * used[a]), needed[a])) if a in spare else k
                for a, k in enumerate(sizes)
            ]
            larger = self._largest(base, wanted, min(room, most), flops)
            if any(larger[a] >= min(1.1 * sizes[a], self.limits[a][1]) for a in wanted):
                self.grown |= set(wanted)
                return self._compiled_if_room(larger)
        return False

    def _compiled_if_room(self, sizes: Sequence[int]) -> bool:
        try:
            self.require_room(planned_layout(self.specs, sizes))
        except ValueError:
            return False
        self._compile(sizes)
        return True
