"""Small equations with one penalty, diagonalised once so that every `lam` is tried at a stroke."""

from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array


class Pencil(NamedTuple):
    """In its modes the matrix is ``data + lam * penalty``, and the squared sums are `powers`."""

    data: Array
    penalty: Array
    powers: Array
    rank: int

    @classmethod
    def of(cls, gram: Array, penalty: Array, rhs: Array, lam: float, rank: int) -> Pencil | None:
        """Only lower triangles are read. The modes are most accurate near this `lam`."""
        from scipy.linalg.lapack import dsygv

        shares, modes, failed = dsygv(gram, gram + lam * penalty, uplo="L")
        if failed:
            return None
        shares = shares.clip(1e-14, 1)
        shares[rank:] = 1
        return cls(shares, (1 - shares) / lam, (rhs @ modes) ** 2, rank)

    def evidence(self, rho: Array) -> tuple[Array, Array]:
        """What is explained, and the complexity up to a constant, at each log `lam`."""
        diagonal = self.data + np.exp(rho)[:, None] * self.penalty
        return (1 / diagonal) @ self.powers, np.log(diagonal).sum(axis=1) - self.rank * rho
