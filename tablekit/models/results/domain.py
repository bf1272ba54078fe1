"""What a fit remembers of each of its columns, even without its data."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.labels import times
from tablekit._core.typing import Column, Labels
from tablekit.terms.axis_basis import AxisBasis
from tablekit.terms.bases import Factor
from tablekit.terms.coordinates import Scale
from tablekit.terms.random import Random
from tablekit.terms.tensor import Tensor
from tablekit.terms.term import Term
from tablekit.terms.thin_plate import ThinPlate

_MICROSECONDS = 86_400e6  # in a day


@dataclass(frozen=True, eq=False)
class Domain:
    """Where a fit is defined along one column or axis.

    It speaks in coordinates, which are floats: numbers as they are, times as days since 1970 began
    in UTC, and labels as their places in order.

    Attributes
    ----------
    axis : int
        The place of the column among the fit's `names`.
    levels : ndarray
        The coordinates of the levels or, for a smooth of scattered points, of its two ends.
        It is empty if only the data know the range, as for a slope.
    smooth : bool
        Whether the fit has values between the levels.
    factor : bool
        Whether the levels are unordered.
    """

    axis: int
    levels: Array
    smooth: bool = False
    factor: bool = False
    _scale: Scale = field(default=Scale(), repr=False)

    @property
    def labels(self) -> Labels:
        """What the coordinates 0, 1, ... stand for; None if they are numbers or times."""
        labels, places = self._scale.labels, self._scale.places
        ranked = labels is not None and np.array_equal(places, np.arange(len(labels)))
        return labels if ranked else None

    @property
    def dated(self) -> bool:
        """Whether the coordinates are times."""
        return self._scale.dated

    @property
    def zone(self) -> times.Zone:
        """The time zone, if the times had one."""
        return self._scale.zone

    def coordinates(self, positions: Column, argument: str = "positions") -> Array:
        """Of numbers, times or labels. An error calls them `argument`."""
        return self._scale.read(positions, argument)

    def positions(self, coordinates: Array) -> Column:
        """The reverse of `coordinates`: values that `predict` takes."""
        if self._scale.by_label:
            return self._scale.labels[coordinates.astype(np.intp)]
        if not self.dated:
            return coordinates
        instants = np.round(coordinates * _MICROSECONDS).astype("M8[us]")
        if self.zone is None:
            return instants
        return [one.replace(tzinfo=datetime.UTC) for one in instants.tolist()]


def domains_of(term: Term, axes: Sequence[int], scales: Sequence[Scale]) -> list[Domain]:
    """For each column of a term that has no `by`. `axes` has their places among `scales`."""
    bases: Sequence[AxisBasis] = ()
    if isinstance(term, Tensor) and term.smooth:
        bases = term.bases
    elif isinstance(term, Random) and term.curve:
        bases = [term.curve.basis]
    domains = []
    for i, axis in enumerate(axes):
        scale = scales[axis]
        if i < len(bases):
            domains.append(_of_basis(bases[i], axis, scale))
        elif isinstance(term, ThinPlate):
            knots = term.basis.centre[i] + term.basis.span * term.basis.knots[i]
            domains.append(Domain(axis, _ends(knots), smooth=True, _scale=scale))
        elif scale.by_label:
            domains.append(Domain(axis, scale.places, factor=True, _scale=scale))
        else:
            domains.append(Domain(axis, np.empty(0), smooth=True, _scale=scale))
    return domains


def _of_basis(basis: AxisBasis, axis: int, scale: Scale) -> Domain:
    if basis.levels is not None:
        return Domain(axis, basis.levels, factor=isinstance(basis.spec, Factor), _scale=scale)
    assert basis.pieces is not None
    edges = getattr(basis.spec, "period", None) or basis.pieces.edges
    return Domain(axis, _ends(np.r_[edges, basis.pieces.frames[0, 0]]), smooth=True, _scale=scale)


def _ends(x: Array) -> Array:
    x = x[np.isfinite(x)]
    return np.array([x.min(), x.max()])
