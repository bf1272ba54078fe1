"""Seeded inputs, shared by the asv suite and the comparison with peers."""

import numpy as np


def two_way(n, m, *, rank=0, missing=0.0, seed=0):
    """Row and column effects, `rank` products of falling size, and unit noise."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, m)) + rng.normal(size=(n, 1)) + rng.normal(size=m)
    for k in range(rank):
        x += np.outer(rng.normal(size=n), rng.normal(size=m)) / (k + 1)
    if missing:
        x[rng.random((n, m)) < missing] = np.nan
    return x


def with_a_hole(n, m, seed=0):
    """With no clear product, which is when its ridge takes most choosing."""
    x = two_way(n, m, seed=seed)
    x[n // 3, m // 2] = np.nan
    return x


def smooth_product(n, m, *, missing=0.0, seed=0):
    """Smooth effects and two smooth components, in heavy noise."""
    rng, (x, z) = np.random.default_rng(seed), np.ix_(np.linspace(0, 1, n), np.linspace(0, 1, m))
    products = np.sin(6 * x) * np.cos(5 * z) + 0.6 * np.sin(11 * x) * np.cos(9 * z)
    y = rng.normal(np.sin(4 * x) + z**2 + products, 2)
    return np.where(rng.random((n, m)) < missing, np.nan, y)


def cube(*shape, missing=0.0, seed=0):
    rng = np.random.default_rng(seed)
    x, z, t = np.ix_(*(np.linspace(0, 1, n) for n in shape))
    y = rng.normal(surface(x, z) * np.cos(3 * t), 0.3)
    return np.where(rng.random(shape) < missing, np.nan, y)


def staggered(n, m):
    """Two products, seen only along a band, as in a rolling trial."""
    near = abs(np.arange(n)[:, None] / n - np.arange(m) / m) < 0.1
    return np.where(near, two_way(n, m, rank=2), np.nan)


def with_outliers(x, share=0.1, seed=1):
    rng = np.random.default_rng(seed)
    wild = rng.uniform(10, 30, x.shape) * rng.choice([-1, 1], x.shape)
    return np.where(rng.random(x.shape) < share, x + wild, x)


def probe_sets(n_groups, n_columns, *, ragged, seed=0):
    """Groups of about eleven rows: the values, and each row's group."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(4, 19, n_groups) if ragged else np.full(n_groups, 11)
    return two_way(sizes.sum(), n_columns), np.repeat(np.arange(n_groups), sizes)


def panel(n_obs, n_rows, n_columns, *, chained, seed=0):
    """Long data whose rows meet columns at random, or only their neighbours in a chain."""
    rng = np.random.default_rng(seed)
    row = rng.integers(n_rows, size=n_obs)
    if chained:
        col = np.clip(row * n_columns // n_rows + rng.integers(-2, 3, n_obs), 0, n_columns - 1)
    else:
        col = rng.integers(n_columns, size=n_obs)
    y = rng.normal(size=n_rows)[row] + rng.normal(size=n_columns)[col] + rng.normal(size=n_obs)
    return {"row": row, "col": col, "y": y}


def surface(x, z):
    return np.sin(6 * x) * np.cos(4 * z) + np.exp(-((x - 0.3) ** 2 + (z - 0.7) ** 2) / 0.005)


def points(n, *, counts=False, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.random((n, 2))
    truth = surface(*x.T)
    return x, rng.poisson(np.exp(1 + truth)) * 1.0 if counts else rng.normal(truth, 0.3)


def several_terms(n, n_smooths, *, family="gaussian", seed=0):
    """Curves of several shapes, a factor of ten levels and a slope."""
    rng = np.random.default_rng(seed)
    data = {f"x{i}": rng.random(n) for i in range(n_smooths)}
    eta = sum(np.sin((2 + i % 7) * x + i) for i, x in enumerate(data.values())) / n_smooths**0.5
    data |= {"g": rng.integers(10, size=n), "z": rng.normal(size=n)}
    eta = eta - eta.mean() + np.linspace(-0.5, 0.5, 10)[data["g"]] + 0.3 * data["z"]
    binary = rng.random(n) < 1 / (1 + np.exp(-eta))
    return data | {"y": binary * 1.0 if family == "binomial" else rng.normal(eta)}


def surface_and_terms(n, n_covariates, *, counts=False, seed=0):
    rng = np.random.default_rng(seed)
    data = {name: rng.random(n) for name in ("a", "b", "x")}
    data |= {f"z{i}": rng.normal(size=n) for i in range(n_covariates)}
    eta = surface(data["a"], data["b"]) + sum(0.1 * data[f"z{i}"] for i in range(n_covariates))
    if not counts:
        return data | {"y": rng.normal(eta, 0.3)}
    group = rng.integers(10, size=n)
    eta += 0.5 * np.sin(6 * data["x"]) + np.linspace(0, 1, 10)[group]
    return data | {"g": group, "y": rng.poisson(np.exp(eta)) * 1.0}


def image(n, m, *, missing=0.0, gap=False, seed=0):
    rng = np.random.default_rng(seed)
    x, z = np.linspace(0, 1, n)[:, None], np.linspace(0, 1, m)
    y = rng.normal(surface(x, z), 0.3)
    if missing:
        y[rng.random((n, m)) < missing] = np.nan
    if gap:
        y[(x - 0.6) ** 2 + (z - 0.4) ** 2 < 0.04] = np.nan
    return y


def mortality(n_ages, n_years, *, seed=0):
    """Deaths and exposures by age and year, with rates that fall fastest for the young."""
    rng = np.random.default_rng(seed)
    age, year = np.linspace(0, 1, n_ages)[:, None], np.linspace(-1, 1, n_years)
    log_rate = -9 + 8 * age + 3 * np.exp(-30 * age) - (0.9 - 0.7 * age) * year
    exposure = 4e4 * np.exp(-4 * age**4) * rng.uniform(0.8, 1.2, (n_ages, n_years))
    return rng.poisson(exposure * np.exp(log_rate)) * 1.0, exposure


def smooths_and_levels(n, n_levels, *, counts=False, seed=0):
    """Four curves, and a random effect of ``level``."""
    rng = np.random.default_rng(seed)
    data = {f"x{i}": rng.random(n) for i in range(4)}
    eta = sum(np.sin((3 + 2 * i) * x + i) for i, x in enumerate(data.values())) / 3
    data["level"] = rng.integers(n_levels, size=n)
    eta += rng.normal(0, 0.5, n_levels)[data["level"]]
    return data | {"y": rng.poisson(np.exp(eta)) * 1.0 if counts else rng.normal(eta)}


def random_curves(n, n_groups, *, seed=0):
    rng = np.random.default_rng(seed)
    t, group = rng.random(n), rng.integers(n_groups, size=n)
    own = rng.normal(size=(n_groups, 5))[group] / (1 + np.arange(5)) ** 2
    mean = np.sin(6 * t) + np.sum(own * np.cos(np.pi * np.arange(5) * t[:, None]), axis=1)
    return {"t": t, "level": group, "y": rng.normal(mean, 0.5)}


def field_trial(n_rows, n_columns, *, seed=0):
    """Two plots of each genotype, in a field with a trend and with stripes."""
    rng = np.random.default_rng(seed)
    row, col = np.indices((n_rows, n_columns)).reshape(2, -1)
    genotype = rng.permutation(len(row)) // 2
    mean = surface(row / n_rows, col / n_columns) + rng.normal(size=len(row))[genotype]
    mean += rng.normal(0, 0.3, n_rows)[row] + rng.normal(0, 0.3, n_columns)[col]
    return {"row": row, "col": col, "genotype": genotype, "y": rng.normal(mean, 0.7)}


def ratings(n, n_users, n_items, *, seed=0):
    """A few users and items have most of them."""
    rng = np.random.default_rng(seed)
    data, y = {}, rng.normal(3.5, 0.9, n)
    for name, size in (("user", n_users), ("item", n_items)):
        ranks = (size * rng.random(n) ** 2).astype(np.int32)
        data[name] = rng.permutation(size).astype(np.int32)[ranks]
        y += rng.normal(0, 0.4, size)[data[name]]
    return data | {"y": y}


def pupils(n, n_classes, n_schools, *, seed=0):
    rng = np.random.default_rng(seed)
    room = rng.integers(n_classes, size=n)
    school = rng.integers(n_schools, size=n_classes)[room]
    mean = rng.normal(0, 0.5, n_classes)[room] + rng.normal(0, 0.3, n_schools)[school]
    return {"room": room, "school": school, "y": rng.normal(mean)}
