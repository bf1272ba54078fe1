"""Links, which take a mean to the scale on which terms add."""

from typing import Protocol

import numpy as np

from tablekit._core.checks import EPS, Array

_FAR = 300.0  # a linear predictor beyond this would overflow a squared mean


class Link(Protocol):
    def __call__(self, mean: Array) -> Array: ...

    def inverse(self, eta: Array) -> Array: ...

    def slope(self, mean: Array) -> Array:
        """The derivative of the mean in the linear predictor."""


class Identity:
    def __call__(self, mean: Array) -> Array:
        return mean

    def inverse(self, eta: Array) -> Array:
        return eta

    def slope(self, mean: Array) -> Array:
        return np.ones_like(mean)


class Log:
    def __call__(self, mean: Array) -> Array:
        return np.log(mean)

    def inverse(self, eta: Array) -> Array:
        return np.exp(np.clip(eta, -_FAR, _FAR))

    def slope(self, mean: Array) -> Array:
        return mean


class Logit:
    def __call__(self, mean: Array) -> Array:
        return np.log(mean / (1 - mean))

    def inverse(self, eta: Array) -> Array:
        return np.minimum(1 / (1 + np.exp(np.minimum(-eta, _FAR))), 1 - EPS)

    def slope(self, mean: Array) -> Array:
        return mean * (1 - mean)
