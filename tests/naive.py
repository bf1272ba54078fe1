"""Slow, plain versions of the fits, written from their definitions."""

import warnings
from functools import reduce

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize


def polish(x, tol=0.01, max_iter=100):
    """Overall and effects, by sweeping a copy of the residuals."""
    z, overall, last = np.array(x, float), 0.0, 0.0
    effects = [np.zeros(n) for n in z.shape]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for _ in range(max_iter):
            for axis, effect in enumerate(effects):
                others = tuple(a for a in range(z.ndim) if a != axis)
                medians = np.nanmedian(z, others, keepdims=True)
                z -= medians
                effect += medians.ravel()
                for other in others or [axis]:
                    centre = np.nanmedian(effects[other])
                    effects[other] -= centre
                    overall += centre
            total = np.nansum(np.abs(z))
            if total == 0 or abs(total - last) < tol * total:
                break
            last = total
    return overall, effects


def indicators(codes, shape):
    return np.hstack([np.eye(n)[code] for code, n in zip(codes, shape)])


def additive(x, weights=None):
    """Fitted values of every cell, NaN where they are not estimable."""
    design = indicators(np.indices(x.shape).reshape(x.ndim, -1), x.shape)
    root = np.sqrt(np.ones(x.size) if weights is None else weights.ravel()) * ~np.isnan(x.ravel())
    inverse = np.linalg.pinv(design * root[:, None], 1e-10)
    fitted = design @ inverse @ (root * np.nan_to_num(x.ravel()))
    estimable = np.abs(design @ inverse @ (design * root[:, None]) - design).max(axis=1) < 1e-7
    return np.where(estimable, fitted, np.nan).reshape(x.shape)


def bilinear(x, rank, main="both"):
    """Fitted values and singular values of a complete table."""
    left = x.copy()
    for axis, mains in ((1, ("both", "rows")), (0, ("both", "columns"))):
        if main in mains:
            left -= left.mean(axis, keepdims=True)
    u, d, v = np.linalg.svd(left, full_matrices=False)
    return x - left + u[:, :rank] * d[:rank] @ v[:rank], d[:rank]


def natural_axis(x, k, penalty):
    """Cardinal natural splines at x, their roughness and their mass."""
    levels = np.unique(x)
    knots = np.quantile(levels, np.linspace(0, 1, k))
    spline = CubicSpline(knots, np.eye(k), bc_type="natural")
    nodes, weights = np.polynomial.legendre.leggauss(5)
    gaps = np.diff(knots)[:, None]
    at, weights = (knots[:-1, None] + gaps * (nodes + 1) / 2).ravel(), (gaps * weights / 2).ravel()
    mass = {
        "integral": spline(at).T * weights @ spline(at),
        "levels": spline(levels).T @ spline(levels) * np.diff(levels).mean(),
        "knots": np.eye(k),
    }[penalty]
    return spline(x), spline(at, 2).T * weights @ spline(at, 2), mass


def tensor_model(x, ks, penalty):
    """The dense design and penalties of a tensor product of natural splines."""
    axes = [natural_axis(column, k, penalty) for column, k in zip(x.T, ks)]
    design = reduce(
        lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(x), -1), [a[0] for a in axes]
    )
    penalties = [reduce(np.kron, [a[1] if a is own else a[2] for a in axes]) for own in axes]
    return design, penalties


def penalised(design, penalties, lam, y, weights=None):
    """Fitted values, their standard errors, and the edf."""
    weights = (np.ones(len(y)) if weights is None else weights) * ~np.isnan(y)
    gram = design.T * weights @ design
    inverse = np.linalg.inv(gram + sum(own * p for own, p in zip(lam, penalties)))
    fitted, edf = design @ inverse @ design.T @ (weights * np.nan_to_num(y)), np.vdot(inverse, gram)
    scale = np.nansum(weights * (y - fitted) ** 2) / (np.count_nonzero(weights) - edf)
    return fitted, np.sqrt(scale * np.sum(design @ inverse * design, axis=1)), edf


def reml(design, penalties, lam, y, nullity):
    """Twice the negative restricted log-likelihood, up to a constant."""
    penalty = sum(own * p for own, p in zip(lam, penalties))
    matrix = design.T @ design + penalty
    coef = np.linalg.solve(matrix, design.T @ y)
    deviance = np.sum((y - design @ coef) ** 2) + coef @ penalty @ coef
    prior = np.log(np.linalg.eigvalsh(penalty)[nullity:]).sum()
    return (len(y) - nullity) * np.log(deviance) + np.linalg.slogdet(matrix)[1] - prior


def reml_lam(design, penalties, y, nullity, start):
    def value(rho):
        return reml(design, penalties, np.exp(rho), y, nullity)

    options = {"xatol": 1e-5, "fatol": 1e-10}
    return np.exp(minimize(value, np.log(start), method="Nelder-Mead", options=options).x)
