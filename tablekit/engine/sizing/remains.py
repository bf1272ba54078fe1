"""What a fit leaves in its residuals, and the warnings that it calls for."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple

from tablekit._core import checks
from tablekit.engine.sizing.findings import Finding
from tablekit.engine.sizing.sizers import Sizer


class Remainder(NamedTuple):
    title: str  # of its axis
    kind: Literal["correlation", "detail", "cycle", "waves", "interpolation"]
    figure: float  # rho, k, the period, or the share of the freedom that is taken
    strength: float = 0.0


def correlations(findings: Sequence[Finding]) -> list[Remainder]:
    return [
        Remainder(found.axes[axis].title, "correlation", own.rho, own.gain)
        for found in findings
        for axis, own in found.correlations.items()
        if found.serial
    ]


def details(sizers: Sequence[Sizer], findings: Sequence[Finding]) -> list[Remainder]:
    return [
        Remainder(found.axes[axis].title, "detail", sizer.size_along(axis))
        for sizer, found in zip(sizers, findings)
        for axis in found.short
    ]


def cycles(findings: Sequence[Finding]) -> list[Remainder]:
    return [
        Remainder(axis.title, "cycle", axis.ruler.wavelength(own.frequency), own.power)
        for found in findings
        for i, own in found.cycles.items()
        for axis in [found.axes[i]]
    ]


def waves(findings: Sequence[Finding]) -> list[Remainder]:
    swamped = (axis for found in findings if found.swamped for axis in found.axes)
    return one_for_each_axis(Remainder(axis.title, "waves", 0) for axis in swamped if axis.open)


def one_for_each_axis(remains: Iterable[Remainder]) -> list[Remainder]:
    """The first that it has."""
    firsts: dict[str, Remainder] = {}
    for one in remains:
        firsts.setdefault(one.title, one)
    return list(firsts.values())


def _of_kind(kind: str, remains: Sequence[Remainder]) -> Iterator[Remainder]:
    return (one for one in remains if one.kind == kind)


def warn(remains: Sequence[Remainder], shrunk: bool) -> None:
    """`shrunk` if terms were kept small beside correlated noise."""
    for one in _of_kind("detail", remains):
        checks.warn(
            f"k={one.figure} for {one.title} is the most that is chosen automatically for these "
            "data, and the fit needs more; pass a larger k to follow finer detail",
            checks.BasisSizeWarning,
        )
    if titles := [one.title for one in _of_kind("waves", remains)]:
        checks.warn(
            f"the residuals are mostly waves along {' and '.join(titles)}, which this smooth takes "
            "for independent noise; pass a small lam and a large k to follow them or, if they are "
            "noise, correlation=tk.AR1(...) along whichever column orders it",
            checks.BasisSizeWarning,
        )
    for one in islice(_of_kind("interpolation", remains), 1):
        checks.warn(
            f"the data have detail as fine as their spacing, and the fit takes {one.figure:.0%} of "
            "their degrees of freedom; if they have any noise, its errors are too small; "
            "pass lam to choose the smoothness yourself",
            checks.BasisSizeWarning,
        )
    if worst := max(_of_kind("correlation", remains), key=lambda one: one.strength, default=None):
        effect = "that smooth was kept small, but" if shrunk else "the fit may follow it, and"
        checks.warn(
            f"the noise seems to be correlated along {worst.title}, by about {worst.figure:.1f} "
            f"from one value to the next; {effect} its errors are too small; "
            "pass correlation=tk.AR1(...) to allow for that",
            checks.CorrelationWarning,
        )
    for one in _of_kind("cycle", remains):
        checks.warn(
            f"the residuals have a cycle along {one.title} with a period of about "
            f"{one.figure:.3g} (dates count in days), which this smooth leaves out; "
            "give it a term of its own in gam, with basis=tk.Cyclic(period=...)",
            checks.CorrelationWarning,
        )
