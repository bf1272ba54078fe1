"""Smoothers beside their peers. A case returns (our call, the peer's time, its answer)."""

from functools import partial

import numpy as np
from scipy.linalg import lapack
from threadpoolctl import threadpool_limits

import tablekit as tk
from benchmarks.peers.timing import best, best_in_r
from benchmarks.suite import inputs


def bam(formula, x, y, options="discrete = TRUE"):
    """The faster of bam on its own threads and bam on those of BLAS; together they fight."""
    call, data = f"fitted(bam({formula}, {options}, nthreads = %s))", {"x": x[:, 0], "z": x[:, 1]}
    own = best_in_r("mgcv", call % "cores", env={"OPENBLAS_NUM_THREADS": "1"}, y=y, **data)
    return min(own, best_in_r("mgcv", call % 1, y=y, **data), key=lambda run: run[0])


def scattered(n, k, family="gaussian"):
    x, y = inputs.points(n, counts=family == "poisson")
    peer = bam(f"y ~ te(x, z, k = {k})", x, y, f"discrete = TRUE, family = {family}")
    return lambda: tk.smooth_points(x, y, k=k, family=family).fitted(), *peer


def cholesky_seconds(n, half_width):
    """One banded Cholesky factorisation, on whichever number of threads is faster."""
    band = np.full((half_width + 1, n), 0.1 / half_width, order="F")
    band[0] = 1
    with threadpool_limits(1):
        alone = best(lambda: lapack.dpbtrf(band, lower=1))[0]
    return min(alone, best(lambda: lapack.dpbtrf(band, lower=1))[0])


def many_coefficients():
    x, y = inputs.points(200_000)
    return lambda: tk.smooth_points(x, y, k=100).fitted(), cholesky_seconds(10_000, 303), None


def poisson_whittaker():
    deaths, exposure = inputs.mortality(110, 150)
    options = {"bases": tk.Whittaker(), "family": "poisson", "exposure": exposure}
    seconds = cholesky_seconds(deaths.size, 220)
    return lambda: tk.smooth_table(deaths, **options).fitted(), seconds, None


def image(missing):
    from pybaselines import Baseline2D

    y, holed = inputs.image(2000, 2000), inputs.image(2000, 2000, missing=missing)
    options = {"lam": 1.0, "num_knots": 58, "max_iter": 0}
    peer = best(lambda: Baseline2D().pspline_asls(y, **options)[0])
    return lambda: tk.smooth_table(holed, k=60).fitted(), *peer


def with_holes(make, k, *shape, **holes):
    y, holed = make(*shape), make(*shape, **holes)
    seconds = best(lambda: tk.smooth_table(y, k=k).fitted())[0]
    return lambda: tk.smooth_table(holed, k=k).fitted(), seconds, None


def default_plate():
    x, y = inputs.points(8000)
    return lambda: tk.thin_plate(x, y).fitted(), *best(lambda: tk.smooth_points(x, y).fitted())


def default_size(*shape, axes=0):
    """A table of this shape, or so many points on some axes."""
    rng = np.random.default_rng(0)
    if axes:
        x = rng.random((*shape, axes))
        fitter = partial(tk.smooth_points, x, rng.normal(np.sin(6 * x).prod(axis=1), 0.3))
    else:
        waves = (np.sin(np.linspace(0, 6, n)) for n in shape)
        fitter = partial(tk.smooth_table, rng.normal(np.outer(*waves), 0.3))
    k = fitter().coef.shape
    return lambda: fitter().coef, *best(lambda: fitter(k=k).coef)


def small(n, n_smooths):
    from gamrs import CrTerm, Gam

    rng = np.random.default_rng(0)
    x = rng.random((n, n_smooths))
    y = rng.normal(np.sin(6 * x).sum(axis=1), 0.3)
    data = {f"x{i}": column for i, column in enumerate(x.T)}
    peer = best(lambda: Gam(terms=[CrTerm(i, k=10) for i in range(n_smooths)]).fit(x, y).predict(x))
    if n_smooths == 1:
        return lambda: tk.smooth_points(x, y, k=10).fitted(), *peer
    return lambda: tk.gam(data, y, [tk.s(name, k=10) for name in data]).fitted(), *peer


def thin_plate():
    x, y = inputs.points(100_000)
    modes = [bam("y ~ s(x, z, k = 200)", x, y, f"discrete = {mode}") for mode in "TF"]
    return lambda: tk.thin_plate(x, y, k=200).fitted(), *min(modes, key=lambda mode: mode[0])


def predict():
    fit = tk.smooth_points(*inputs.points(10_000), k=40)
    spline, x = fit.to_scipy(), inputs.points(1_000_000, seed=1)[0]
    return lambda: fit.predict(x), *best(lambda: spline(x))


def long_series():
    from whittaker_eilers import WhittakerSmoother

    y = inputs.image(1_000_000, 1)[:, 0]
    listed = y.tolist()
    peer = best(lambda: WhittakerSmoother(1e4, 2, len(listed)).smooth(listed))
    return lambda: tk.smooth_table(y, bases=tk.Whittaker(), lam=1e4).fitted(), *peer


GAP = {"missing": 0.2, "gap": True}
CASES = [
    ("table 2000 x 2000, k=60", "pybaselines, one lam", partial(image, 0.0)),
    ("table 2000 x 2000, 30% missing", "pybaselines, one lam", partial(image, 0.3)),
    ("points 1e3, 10 x 10", "bam", partial(scattered, 1000, 10)),
    ("points 1e4, 20 x 20", "bam", partial(scattered, 10_000, 20)),
    ("points 1e5, 30 x 30", "bam", partial(scattered, 100_000, 30)),
    ("points 1e6, 40 x 40", "bam", partial(scattered, 1_000_000, 40)),
    ("points 2e5, 100 x 100", "one dpbtrf", many_coefficients),
    ("thin plate 1e5, k=200", "bam", thin_plate),
    ("predict 1e6 points", "NdBSpline", predict),
    ("Whittaker 1e6 levels", "whittaker-eilers", long_series),
    ("Poisson points 1e5, 30 x 30", "bam", partial(scattered, 100_000, 30, "poisson")),
    ("Poisson Whittaker 110 x 150", "one dpbtrf", poisson_whittaker),
    *(
        (f"holes: {work}", "the complete table", partial(with_holes, *given, **holes))
        for work, given, holes in [
            ("1000 x 1000, k=500, 0.1%", (inputs.image, 500, 1000, 1000), {"missing": 0.001}),
            ("3000 x 3000, k=700, 20% and a gap", (inputs.image, 700, 3000, 3000), GAP),
            ("90 x 60 x 60, 15%", (inputs.cube, (45, 30, 30), 90, 60, 60), {"missing": 0.15}),
        ]
    ),
    ("default k: 100 points on a line", "k given", partial(default_size, 100, axes=1)),
    ("default k: 1e6 points on a line", "k given", partial(default_size, 10**6, axes=1)),
    ("default k: 1e6 points in a plane", "k given", partial(default_size, 10**6, axes=2)),
    ("default k: table 300 x 300", "k given", partial(default_size, 300, 300)),
    ("default k: table 2000 x 2000", "k given", partial(default_size, 2000, 2000)),
    ("default thin plate, 8,000 points", "smooth_points", default_plate),
    ("small: one smooth, 100 points", "gamrs", partial(small, 100, 1)),
    ("small: one smooth, 1,000 points", "gamrs", partial(small, 1000, 1)),
    ("small: four smooths, 1,000 points", "gamrs", partial(small, 1000, 4)),
]
