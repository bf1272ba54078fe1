"""The one form in which a table's terms are reported."""

from collections.abc import Sequence

import numpy as np

from tablekit._core.checks import Array
from tablekit.tables.connectivity import Components
from tablekit.tables.terms import Terms

# Whether each axis has its own effect, for each `main`.
MAINS = {
    "both": (True, True),
    "rows": (True, False),
    "columns": (False, True),
    "none": (False, False),
}


def centred(
    terms: Terms,
    present: Sequence[Array],
    components: Components,
    counted: Sequence[Array] | None = None,
) -> Terms:
    """The same fit with effects that sum to zero over the `counted` levels, and NaN where empty.

    Where there are several components, the first axis carries the level of each.
    """
    effects = [np.zeros(len(p)) if e is None else e.copy() for e, p in zip(terms.effects, present)]
    counted = counted or present
    for axis in range(1, len(components.of_levels)):
        blocks = components.of_levels[axis][counted[axis]]
        sizes = np.bincount(blocks, minlength=components.number).clip(1)
        means = np.bincount(blocks, effects[axis][counted[axis]], components.number) / sizes
        effects[axis] -= means[components.of_levels[axis]]
        effects[0] += means[components.of_levels[0]]
    overall = terms.overall
    for effect, there, levels in zip(effects, present, counted):
        mean = effect.mean(where=levels)
        effect -= mean
        effect[~there] = np.nan
        overall += mean
    return Terms(float(overall), effects, terms.factors)


def centred_factors(
    terms: Terms,
    mains: Sequence[bool],
    counted: Sequence[Array],
    shrinkage: Sequence[float] = (0.0, 0.0),
    ridge: float = 0.0,
) -> Terms:
    """The same fit, with whatever the main effects can carry moved out of the product.

    Effects that are shrunk take only as much as lowers their penalty and the factor's together.
    """
    effects, factors = list(terms.effects), list(terms.factors)
    for axis, other in ((0, 1), (1, 0)):
        if mains[other]:
            count = np.count_nonzero(counted[axis])
            mean = factors[axis] @ counted[axis] / count
            if shrinkage[other]:
                scores = factors[other][:, counted[other]]
                scores = scores - scores.mean(axis=1, keepdims=True)
                hold = ridge * count / shrinkage[other]
                pull = hold * mean - scores @ effects[other][counted[other]]
                mean = np.linalg.lstsq(scores @ scores.T + hold * np.eye(len(mean)), pull)[0]
            factors[axis] = factors[axis] - mean[:, None]
            effects[other] = effects[other] + mean @ factors[other]
    return Terms(terms.overall, effects, factors)


def singular_form(
    factors: Sequence[Array], mains: Sequence[bool], counted: Sequence[Array]
) -> tuple[Array, list[Array]]:
    """Singular values and signed orthonormal vectors of a centred product.

    Levels that are not counted keep their place in the product, but not in its normalisation.
    """
    bases, triangles = [], []
    for axis, (factor, levels) in enumerate(zip(factors, counted)):
        # A leading constant keeps even the vectors of a zero component centred.
        skip = int(mains[1 - axis])
        columns = factor if levels.all() else factor[:, levels]
        q, r = np.linalg.qr(np.vstack([np.ones((skip, columns.shape[1])), columns]).T)
        bases.append(q[:, skip:].T)
        triangles.append(r[skip:, skip:])
    left, d, right = np.linalg.svd(triangles[0] @ triangles[1].T, full_matrices=False)
    rank, vectors = len(factors[0]), []
    for factor, levels, basis, turn, other_turn, other in zip(
        factors, counted, bases, (left.T, right), (right, left.T), triangles[::-1]
    ):
        full = np.zeros((rank, len(levels)))
        full[: len(d), levels] = turn @ basis
        scale = np.where(d > 0, d, np.inf)[:, None]
        full[: len(d), ~levels] = other_turn @ other @ factor[:, ~levels] / scale
        vectors.append(full)
    signs = _signs(vectors, mains, counted)
    return np.pad(d, (0, rank - len(d))), [signs[:, None] * vector for vector in vectors]


def _signs(vectors: Sequence[Array], mains: Sequence[bool], counted: Sequence[Array]) -> Array:
    u, v = (vector[:, levels] for vector, levels in zip(vectors, counted))
    position = np.arange(v.shape[1], dtype=float)
    # The first criterion that is clear of rounding decides; the last is patternless.
    # With one main effect, that axis's vector need not sum to zero, and its sum has a meaning.
    own = [vector for vector, main in zip((u, v), mains) if main and sum(mains) == 1]
    criteria = [(vector, np.ones(vector.shape[1])) for vector in own]
    criteria += [(v, position - position.mean()), (v, np.ones(len(position)))]
    criteria += [(v, np.sqrt(position + np.pi) ** 3 % 1)]
    signs = np.zeros(len(v))
    for vector, direction in criteria:
        score = vector @ direction
        clear = np.abs(score) > 1e-6 * np.linalg.norm(direction)
        signs = np.where((signs == 0) & clear, np.sign(score), signs)
        if signs.all():
            break
    return np.where(signs == 0, 1.0, signs)
