"""Band matrices and Kronecker products. Nothing here knows any statistics."""

from tablekit.linalg._banded import BandedCholesky
from tablekit.linalg._kronecker import KroneckerSolver, kron_apply, kron_band

__all__ = ["BandedCholesky", "KroneckerSolver", "kron_apply", "kron_band"]
