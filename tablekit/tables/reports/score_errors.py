"""Linearised standard errors of a fit's scores."""

from collections.abc import Sequence

from tablekit._core.checks import Array
from tablekit.tables.inference.fit import Inference


def score_errors(fit: Inference, vectors: Sequence[Array], scaling: str) -> list[Array]:
    raise NotImplementedError
