"""The terms that users write, which become an engine's terms once they have seen the data."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass

from tablekit._core import checks
from tablekit._core.typing import PerAxis
from tablekit.terms.bases import Basis


@dataclass(frozen=True, eq=False)
class TermSpec:
    """A term of `gam`, as `fe`, `re`, `s`, `te` and `fs` give it."""

    kind: str
    columns: tuple[Hashable, ...]
    _: KW_ONLY
    by: Hashable = None
    given_name: str | None = None
    k: PerAxis = None
    bases: PerAxis = None
    lam: PerAxis = None
    shape: PerAxis = None
    penalty: str | None = None
    variance: float | None = None

    def __post_init__(self) -> None:
        for column in (*self.columns, self.by):
            if not isinstance(column, Hashable):
                raise TypeError(
                    f"{self.kind} takes names of columns, one by one, not a {type(column).__name__}"
                )
        if not self.columns:
            raise ValueError(f"{self.kind} needs the name of at least one column")
        if len({*self.columns, self.by}) <= len(self.columns):
            raise ValueError(f"{self.name} names a column twice; name each once")
        if not isinstance(self.given_name, str | None):
            raise TypeError(f"name must be text, not {self.given_name!r}")

    @property
    def name(self) -> str:
        if self.given_name is not None:
            return self.given_name
        arguments = [*map(str, self.columns), *[f"by={self.by}"] * (self.by is not None)]
        bare = self.kind == "fe" and len(arguments) == 1
        return arguments[0] if bare else f"{self.kind}({', '.join(arguments)})"

    def __repr__(self) -> str:
        return f"<term {self.name}>"


def fe(*columns: Hashable, by: Hashable = None, name: str | None = None) -> TermSpec:
    """A fixed effect for each level of a column, or each combination of several that occurs.

    Parameters
    ----------
    *columns : str
        Their values are labels, even if they are numbers.
    by : str, optional
        A numeric column that multiplies the effects, which makes them a slope for each level.
    name : str, optional
        By which the fit knows the term.

    Examples
    --------
    >>> tk.fe("site").name, tk.fe("site", "year").name, tk.fe("site", by="dose").name
    ('site', 'fe(site, year)', 'fe(site, by=dose)')
    """
    return TermSpec("fe", columns, by=by, given_name=name)


def re(
    *columns: Hashable,
    variance: float | None = None,
    by: Hashable = None,
    name: str | None = None,
) -> TermSpec:
    """A random effect for each level of a column, or each combination of several that occurs.

    The effects are drawn independently from one normal distribution, whose variance is estimated.
    So each is shrunk towards zero, the more so the fewer its observations.

    Parameters
    ----------
    *columns : str
        Their values are labels, even if they are numbers.
    variance : float, optional
        Of the effects, on the link scale, if it is known.
    by : str, optional
        A numeric column multiplies the effects, which makes them random slopes. A column of labels
        gives each of its levels effects of its own, with their own variance.
    name : str, optional
        By which the fit knows the term.

    Examples
    --------
    >>> tk.re("school", "class").name, tk.re("subject", by="days").name
    ('re(school, class)', 're(subject, by=days)')
    """
    variance = variance if variance is None else checks.number("variance", variance)
    return TermSpec("re", columns, by=by, given_name=name, variance=variance)


def fs(
    column: Hashable,
    group: Hashable,
    *,
    k: int | None = None,
    basis: Basis | None = None,
    by: Hashable = None,
    name: str | None = None,
) -> TermSpec:
    """A random curve for each group.

    All share one `lam`, one variance for their levels and one for their slopes. They are shrunk
    towards zero, so add ``s(column)`` for the curve that the groups have in common.

    Parameters
    ----------
    column : str
        Of numbers or dates.
    group : str
        Its values are labels, even if they are numbers.
    k, basis : optional
        As in `s`.
    by, name : str, optional
        As in `re`.

    Examples
    --------
    >>> tk.fs("age", "child", k=8).name
    'fs(age, child)'
    """
    return TermSpec("fs", (column, group), by=by, given_name=name, k=k, bases=basis)


def s(
    *columns: Hashable,
    k: int | None = None,
    basis: Basis | None = None,
    lam: float | None = None,
    shape: str | None = None,
    by: Hashable = None,
    name: str | None = None,
) -> TermSpec:
    """A smooth of one column, or a thin plate of several that share a unit.

    Parameters
    ----------
    *columns : str
        Of numbers or dates.
    k : int, optional
        The number of coefficients. By default, enough for the data. As in `thin_plate`, a plate has
        mgcv's radial basis if this is given, and otherwise usually one of splines.
    basis : Cubic, Cyclic, PSpline or Whittaker, optional
        For one column; `Cubic` by default.
    lam : float, optional
        A fixed smoothing parameter, in the data's units.
    shape : {"increasing", "decreasing", "convex", "concave"}, optional
        For one column: which the smooth then has, on the link scale.
    by : str, optional
        A numeric column multiplies the smooth. A column of labels gives each of its levels a
        smooth of its own, with its own mean and `lam`.
    name : str, optional
        By which the fit knows the term.

    Examples
    --------
    >>> tk.s("day", basis=tk.Cyclic(period=(0, 365)), by="site").name
    's(day, by=site)'
    """
    if basis is not None and len(columns) > 1:
        raise ValueError("s of several columns is a thin plate, and takes no basis; use te")
    if shape is not None and len(columns) > 1:
        raise ValueError("s of several columns is a thin plate, and takes no shape; use te")
    return TermSpec("s", columns, by=by, given_name=name, k=k, bases=basis, lam=lam, shape=shape)


def te(
    *columns: Hashable,
    k: PerAxis = None,
    bases: PerAxis = None,
    lam: PerAxis = None,
    shape: PerAxis = None,
    penalty: str | None = None,
    by: Hashable = None,
    name: str | None = None,
) -> TermSpec:
    """A tensor-product smooth of some columns, with one `lam` for each.

    Parameters
    ----------
    *columns : str
    k, bases, lam, shape, penalty : optional
        As in `smooth_points`.
    by, name : str, optional
        As in `s`.

    Examples
    --------
    >>> tk.te("row", "col", k=(8, 10)).name
    'te(row, col)'
    """
    return TermSpec(
        "te",
        columns,
        by=by,
        given_name=name,
        k=k,
        bases=bases,
        lam=lam,
        shape=shape,
        penalty=penalty,
    )
