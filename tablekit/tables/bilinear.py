"""The bilinear extension of the additive model."""

from tablekit._core import checks
from tablekit._core.fit import bound_to
from tablekit._core.losses.families import FAMILIES
from tablekit._core.losses.robust import Bisquare
from tablekit._core.refusals import refuse_if
from tablekit._core.threads import Progress, count_workers, reporting, serial_blas
from tablekit._core.typing import PerAxis, TableLike
from tablekit.tables.additive import RandomAxes
from tablekit.tables.canonical import MAINS
from tablekit.tables.fit import TableFit
from tablekit.tables.low_rank.alternation import levels_of_zeros
from tablekit.tables.low_rank.shrinkage import of_main_effects
from tablekit.tables.low_rank.solve import MAX_ITER, TOL, Options, solve, two_way
from tablekit.tables.rank.selection import evidence
from tablekit.tables.smooth_axes import Smooth, read_smooth
from tablekit.tables.terms import Data


def bilinear(
    table: TableLike,
    rank: int | str = 1,
    *,
    main: str = "both",
    smooth: Smooth = None,
    coords: PerAxis = None,
    random: RandomAxes = None,
    weights: TableLike = None,
    ridge: float | str = "auto",
    robust: bool = False,
    family: str = "gaussian",
    exposure: TableLike = None,
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    workers: int | None = None,
    progress: Progress = None,
) -> TableFit:
    """Fit ``m + a_i + b_j + sum_k d_k u_ik v_jk``, all terms jointly.

    A complete table takes a partial SVD; anything else alternates between rows and columns, from
    several starts unless the cells are spread evenly. Either way an iteration reads the data twice,
    and memory grows with the size of `u` and `v`, not with that of the table.

    Parameters
    ----------
    table : table_like
        Two axes; dense, long or sparse. NaN marks a missing cell.
    rank : int or "auto"
        The number of products. ``"auto"`` asks `select_rank`.
    main : {"both", "rows", "columns", "none"}
        Which main effects are in the model: AMMI, Lee-Carter, GGE, or a plain SVD without `m`.
    smooth : bool, names or numbers of axes, or dict, optional
        The axes whose effects and vectors are penalised splines: True for both, or a dict from
        axis to basis. The default basis is `Cubic`, with a knot at each level. Each curve's `lam`
        is chosen by REML, and the penalties take the place of `ridge`.
    coords : array_like, per axis, optional
        Where the levels of a smooth axis lie, as in `smooth_table`.
    random : bool, or names or numbers of axes, optional
        The axes whose main effects are random, as in `additive`; True for all that `main` has.
    weights : array_like, optional
        The precision of each cell or observation.
    ridge : float or "auto"
        Adds ``2 * ridge * sum(d)`` to the sum of squares. A fit with holes or with sparse
        counts often runs away without it, so there ``"auto"`` chooses it from the data. It is 0
        for a complete table of measurements, or of counts whose components are strong.
    robust : bool
        Use the bisquare loss.
    family : {"gaussian", "poisson"}
        With ``"poisson"`` the model is for the log of the rate.
    exposure : array_like, optional
        What each count is a rate of.
    tol : float
        Stop when an iteration moves the fit by less than this share of the residuals' size.
    max_iter, workers, progress
        As in `median_polish`.

    Returns
    -------
    TableFit

    Examples
    --------
    >>> fit = tk.bilinear(tk.datasets.city_temperatures())
    >>> fit.d.round(4), fit.u.shape, fit.v.shape
    (array([28.8231]), (12, 1), (7, 1))
    """
    robust = checks.flag("robust", robust)
    options = Options(
        checks.choice("main", main, MAINS),
        None
        if isinstance(ridge, str) and checks.choice("ridge", ridge, ["auto"])
        else checks.number("ridge", ridge),
        Bisquare()
        if robust
        else FAMILIES[checks.choice("family", family, ("gaussian", "poisson"))](),
        *checks.stopping(tol, max_iter),
    )
    refuse_if(robust and family != "gaussian", "robust family")
    refuse_if(exposure is not None and not options.family.counts, "exposure")
    table = two_way(table, weights, exposure)
    refuse_if(table._source.exposure is not None and not options.family.counts, "exposure")
    data, chosen = Data(table._source, count_workers(workers)), table._axes.named(random, "random")
    lacking = [one and not has for one, has in zip(chosen, MAINS[main])]
    if all(lacking) or (any(lacking) and not isinstance(random, bool)):
        title = table._axes.title(lacking.index(True))
        raise ValueError(f"main={main!r} gives {title} no effect that could be random; change main")
    chosen = [one and has for one, has in zip(chosen, MAINS[main])]
    splines = read_smooth(table._axes, smooth, coords)
    if any(splines) and any(chosen):
        raise ValueError("random cannot be combined with smooth; leave one of them out")
    if any(splines) and options.ridge is not None:
        raise ValueError("a smooth fit's penalties take the place of ridge; leave ridge out")
    with table._naming_cells(), serial_blas, reporting(progress, "bilinear") as tick:
        if any(chosen):
            options.family.check_all(data.source, "table", data.workers)
            mains, names = MAINS[main], list(map(table._axes.title, (0, 1)))
            zeros = [] if options.family.linear else levels_of_zeros(data, mains, chosen)
            found = of_main_effects(
                data.without_levels(zeros), mains, chosen, options.family, names
            )
            options = options._replace(shrinkage=found)
        if isinstance(rank, str):
            checks.choice("rank", rank, ["auto"])
            rank = evidence(data, options).rank
        rank = checks.integer("rank", rank, 0)
        if any(splines):
            from tablekit.tables.low_rank.smooth_solve import solve_smooth

            solution = solve_smooth(data, rank, options, splines, tick)
        else:
            solution = solve(data, rank, options, tick)
    solution.components.warn()
    if solution.diverged:
        checks.warn(
            "least squares diverges: the missing cells grow without limit; "
            "use ridge='auto' or a lower rank",
            checks.ConvergenceWarning,
        )
    elif not solution.converged:
        cure = "raise max_iter or " + ("lower the rank" if any(splines) else "ridge")
        checks.warn_unconverged("the bilinear fit", solution.n_iter, cure)
    return TableFit(
        _model=solution.model,
        converged=solution.converged,
        n_iter=solution.n_iter,
        n_obs=solution.n_obs,
        n_components=solution.components.number,
        **bound_to(table, workers),
    )
