"""How the report divides a fit among terms that overlap. No fitted value depends on it."""

import copy
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from tablekit._core.checks import Array
from tablekit.engine.bordered.model import BorderedModel, Sums
from tablekit.terms.linear import Intercept, Slope
from tablekit.terms.term import Term

OPEN = 1e-6  # a null direction of unit size that moves a value by more than this leaves it open


def _split(matrix: Array) -> tuple[Array, Array]:
    """Orthonormal bases of the range of some rows of an orthonormal matrix, and of their kernel."""
    left, values, right = np.linalg.svd(matrix, full_matrices=len(matrix) < matrix.shape[1])
    rank = int(np.count_nonzero(values > OPEN))
    return left[:, :rank], right[rank:].T


class Constraints:
    """The reported coefficients are ``coef - moves @ sums @ coef``, for the reported `terms`.

    `open` has those that no constraint settles, and `incidental` all but the shared constants.
    `shared` has the directions of each term that the terms after it could stand in for.
    Null directions are kept orthonormal in units of each term's own size.
    """

    def __init__(self, model: BorderedModel, equations: Sums) -> None:
        self.model, self.equations, self.units = model, equations, self._units(model, equations)
        self.null = self.open = np.linalg.qr(model.null(equations) * self.units[:, None])[0]
        sums, self.shared = [], {}
        self.incidental = self.null
        for i in self.order:
            self.shared[i] = _split(self.open[model.slices[i]])[0]
            for constraint, centring in self._constraints(i):
                scaled = constraint / self.units
                size = np.linalg.norm(scaled)
                moved = scaled / size @ self.open
                if np.linalg.norm(moved) > OPEN:
                    sums.append(constraint / size)
                    self.open = self.open @ _split(moved[None])[1]
                    if centring:
                        kernel = _split((scaled / size @ self.incidental)[None])[1]
                        self.incidental = self.incidental @ kernel
        self.sums = np.reshape(sums, (-1, len(self.units)))
        null = self.null / self.units[:, None]
        self.moves = null @ np.linalg.pinv(self.sums @ null)
        self._uncentre_slopes()

    @staticmethod
    def _units(model: BorderedModel, equations: Sums) -> Array:
        """The root mean square of each term's functions."""
        units, diagonal = np.ones(model.shape), equations.gram.border.diagonal()
        for own in model.slices[: model.n_border_terms]:
            units[own] = np.sqrt(diagonal[own].sum() / equations.weight) or 1
        return units

    @cached_property
    def order(self) -> list[int]:
        """Each term gives up what it shares with those after it."""

        def precedence(i: int) -> tuple[bool, int, int, str]:
            term = self.model.terms[i]
            return not term.smooth, -len(term.columns), isinstance(term, Slope), term.name

        return sorted(range(len(self.model.terms)), key=precedence)

    def _constraints(self, i: int) -> Iterator[tuple[Array, bool]]:
        """With whether each shares out a constant. Each sees what the last has left open."""
        term, own = self.model.terms[i], self.model.slices[i]
        for constant, constraint in term.centring(self.equations.gram.totals[own]):
            shared = _split(self.open[own])[0]
            apart = constant - shared @ (constant @ shared)
            if np.linalg.norm(apart) < OPEN * np.linalg.norm(constant):
                yield self._placed(own, constraint), True
        if term.smooth and (shared := _split(self.open[own])[0]).size:
            # It is made orthogonal to the polynomials that it shares, where they reach any data.
            gram, whole = self.equations.gram, (self._placed(own, one) for one in shared.T)
            pushed = np.array([self.model.times(gram, one)[own] for one in whole])
            energies, turn = np.linalg.eigh(pushed @ shared)
            typical = self.equations.weight * self.units[own][0] ** 2 / term.size
            for constraint in (turn.T @ pushed)[energies > OPEN**2 * typical]:
                yield self._placed(own, constraint), False

    def _placed(self, own: slice, values: Array) -> Array:
        whole = np.zeros(self.model.shape)
        whole[own] = values
        return whole

    def _uncentre_slopes(self) -> None:
        """Slopes are fitted about a centre, and reported about zero."""
        self.terms: list[Term] = list(self.model.terms)
        centres, intercept = np.zeros((2, *self.model.shape))
        for i, (term, own) in enumerate(zip(self.model.terms, self.model.slices)):
            if isinstance(term, Slope):
                self.terms[i] = uncentred = copy.copy(term)
                centres[own], uncentred.centre = term.centre, 0.0
            intercept[own] = isinstance(term, Intercept)
        self.sums = np.vstack([self.sums, centres - centres @ self.moves @ self.sums])
        self.moves = np.column_stack([self.moves, intercept])
        self.means = (
            self.equations.gram.totals / self.equations.gram.totals[intercept > 0] + centres
        )
        self.fitted_probe, self.incidental_probe = map(self._mixed, (self.open, self.incidental))
        self.probe = self.fitted_probe - intercept * (centres @ self.fitted_probe)

    def _mixed(self, directions: Array) -> Array:
        """One random null direction shows whatever any of them moves."""
        amounts = np.random.default_rng(0).uniform(1, 2, int(directions.shape[1]))
        return directions @ amounts / self.units

    def reported(self, coef: Array) -> Array:
        """For coefficients along the last axis."""
        return np.asarray(coef - coef @ self.sums.T @ self.moves.T)

    def as_fitted(self, functionals: Array) -> Array:
        """Rows that act on the reported coefficients, as rows that act on the fitted ones."""
        return np.asarray(functionals - functionals @ self.moves @ self.sums)

    def open_terms(self) -> list[str]:
        return [
            term.name
            for term, own in zip(self.model.terms, self.model.slices)
            if np.abs(self.open[own]).max(initial=0) > OPEN and not isinstance(term, Intercept)
        ]

    @cached_property
    def given_up(self) -> list[int]:
        """How many of its directions each term leaves to others, so that edfs add up."""
        counts, null = [0] * len(self.order), self.null
        for i in self.order:
            shared, kernel = _split(null[self.model.slices[i]])
            counts[i], null = shared.shape[1], null @ kernel
        return counts
