"""Warnings of labels and summaries that stand among the data."""

import re
from collections.abc import Hashable

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.labels.axes import Axes, OrderedLabels, shown
from tablekit._core.sources.blocks import as_floats
from tablekit._core.sources.source import CodedSource

# Whole numbers under these names are labels: always, if they are distinct, or if they are sorted.
_IDENTIFIER = re.compile(r"(?i:(.*[ _.])?id)|.*[a-z]I[dD]")
_KEY = re.compile(r"(?i)unnamed: \d+|index|(.*[ _.])?(year|code|key|label|row)")
_ORDINAL = re.compile(
    r"(?i)unnamed: \d+|(.*[ _.])?(id|index|year|month|day|week|age|code|key|label|row|no|time)s?"
)
_WORDS = {"total": "total totals", "sum": "sum all", "mean": "mean means average averages avg avg."}
_SUMMARIES = {
    prefix + word: kind
    for kind, words in _WORDS.items()
    for word in words.split()
    for prefix in ("", "grand ", "row ", "column ", "overall ")
}
_STATISTICS = re.compile(
    r"(?i)n|count|median|min(imum)?|max(imum)?|s\.?[de]\.?|sem|std?\.? ?(dev)?"
)
_FEW = 64  # levels, among which a Total is no chance word; and cells that show what a level is
_MANY = 10_000  # labels that are read in about a millisecond


def warn_of_wide(values: Array, axes: Axes, argument: str) -> None:
    if _holds_labels(values[:, 0], axes):
        checks.warn(
            f"column {shown(axes.labels[1][0])} of {argument} looks like row labels, but is fitted "
            "as data; if it holds labels, use read_csv(index_col=0) or set_index"
        )
    last = axes.labels[1][-1]
    if isinstance(last, str) and last.startswith("Unnamed:"):
        checks.warn(
            f"column {last!r} of {argument} has data but no header; if a title or a second header "
            "row is being fitted as data, use read_csv(header=...) or skiprows="
        )
    for side, labels, lines in zip(("row", "column"), axes.labels, (values, values.T)):
        if labels is None or labels.dtype.kind not in "OU":
            continue
        # Summaries stand at the edges; a scan of a million labels would cost more than the fit.
        places = range(len(labels)) if len(labels) <= _FEW else (0, -3, -2, -1)
        edges = labels.tolist() if len(labels) <= _FEW else [labels[i] for i in places]
        found = _summary_words(edges)
        for i, kind in found.items():
            if kind == "mean":
                order = np.array(places) % len(labels)
                if not _at_an_end(order[i], order[_margins(edges)], len(labels)):
                    continue
                part = lines[:, :_FEW].astype(float)
                if not _summarises(part[places[i]], np.delete(part, [places[j] for j in found], 0)):
                    continue
            _warn_of_summary(f"{side} {shown(edges[i])}", kind, argument)


def _summary_words(labels: list[Hashable]) -> dict[int, str]:
    """Their kinds, by position. pandas names a margin in the first part of a compound label."""
    if type(labels[0]) is tuple:
        labels = [label[0] if type(label) is tuple and label else label for label in labels]
    return {
        i: kind
        for i, label in enumerate(labels)
        if isinstance(label, str) and (kind := _SUMMARIES.get(label.strip().lower()))
    }


def _margins(labels: list[Hashable]) -> list[int]:
    """The positions of summaries, and of the statistics that are printed beside a mean."""
    others = (i for i, label in enumerate(labels) if _STATISTICS.fullmatch(str(label).strip()))
    return [*_summary_words(labels), *others]


def _at_an_end(place: int, margins: Array, n: int) -> bool:
    """Amid the data, "Average" is a grade, and on an even scale it equals the mean as well."""
    return bool((margins < place).sum() == place or (margins > place).sum() == n - 1 - place)


def _ranks(source: CodedSource, axis: int, labels: Array, level: int) -> Array | None:
    """The levels' places in categorical order or that of appearance; None if rows are shuffled."""
    n = len(labels)
    # Unordered categories that are merely sorted say nothing.
    if isinstance(labels, OrderedLabels) or getattr(labels, "ordered", False):
        return np.arange(n)
    if hasattr(labels, "categories") and (names := list(map(str, labels))) != sorted(names):
        return np.arange(n)
    codes = source.codes[axis] if source.unplaced is None else source.codes[axis][~source.unplaced]
    first, last, rows = np.full(n, len(codes)), np.full(n, len(codes)), np.arange(len(codes))
    last[codes] = 0
    np.minimum.at(first, codes, rows)
    np.maximum.at(last, codes, rows)
    steady = np.array_equal(first < first[level], last < last[level])
    return np.argsort(np.argsort(first)) if steady else None


def _holds_labels(first: Array, axes: Axes) -> bool:
    index, name = axes.labels[0], str(axes.labels[1][0])
    numbered = index is None or (index.name is None and index.dtype.kind == "i")
    if not (numbered and (_ORDINAL.fullmatch(name) or _IDENTIFIER.fullmatch(name))):
        return False
    first = first[~np.isnan(first)].astype(float)
    if len(first) < 2 or not (np.isfinite(first).all() and (first % 1 == 0).all()):
        return False
    steps = np.diff(first)
    if _IDENTIFIER.fullmatch(name) or (steps > 0).all() or (steps < 0).all():
        return True
    return bool(_KEY.fullmatch(name)) and len(np.unique(first)) == len(first)


def warn_of_long(source: CodedSource, axes: Axes, argument: str) -> None:
    for axis, labels in enumerate(axes.labels):
        if labels.dtype.kind not in "OU" or len(labels) < 2:
            continue
        if len(labels) <= max(_MANY, source.size // _FEW):
            levels, items = np.arange(len(labels)), labels.tolist()
        else:
            # Reading every label would slow the fit, and summaries are mostly added at an end.
            levels = np.union1d(source.codes[axis][:_FEW], source.codes[axis][-_FEW:])
            items = labels[levels].tolist()
        found = _summary_words(items)
        for i, kind in found.items():
            ranks = _ranks(source, axis, labels, int(levels[i])) if kind == "mean" else None
            if ranks is not None and not _at_an_end(
                ranks[levels[i]], ranks[levels[_margins(items)]], len(labels)
            ):
                continue
            # "All" and "Average" are also doses, diagnoses and grades, so the values must agree.
            named = kind == "total" and len(labels) <= _FEW
            if named or _summarises(*_beside(source, axis, int(levels[i]), levels[list(found)])):
                _warn_of_summary(f"level {shown(items[i])} on {axes.title(axis)}", kind, argument)


def _beside(source: CodedSource, axis: int, level: int, skipped: Array) -> tuple[Array, Array]:
    """A level's means in some of its cells, and those of the other levels in the same places."""
    values, codes = as_floats(source.values[:]), source.codes
    present = (
        ~np.isnan(values) if source.unplaced is None else ~(np.isnan(values) | source.unplaced)
    )
    place = np.zeros(len(values), np.uint64)
    for other, (code, n) in enumerate(zip(codes, source.shape)):
        if other != axis:
            place = place * np.uint64(n) + code.astype(np.uint64)
    places = np.unique(place[present & (codes[axis] == level)])[:_FEW]
    kept = np.flatnonzero(present & np.isin(place, places))
    levels, row = np.unique(codes[axis][kept], return_inverse=True)
    cell, size = row * len(places) + np.searchsorted(places, place[kept]), len(levels) * len(places)
    counts = np.bincount(cell, minlength=size)
    means = np.bincount(cell, values[kept], size) / np.where(counts, counts, np.nan)
    means = means.reshape(len(levels), len(places))
    return means[levels == level].ravel(), means[~np.isin(levels, skipped)]


def _summarises(own: Array, others: Array) -> bool:
    """Whether a line follows the sum or an average of the others more closely than data would."""
    others = np.ma.masked_invalid(others)
    known = np.isfinite(own) & (others.count(axis=0) > 1)
    if not known.any():
        return False
    own, others = own[known], others[:, known]
    deviations, miss = others - others.mean(axis=0), own - others.mean(axis=0)
    # To within rounding, as in a printed table.
    if min(_size(miss), _size(own - others.sum(axis=0))) <= 0.02 * _size(deviations):
        return True
    # A weighted average lies among the others, and shares their noise where a level has its own.
    among = ((others.min(axis=0) <= own) & (own <= others.max(axis=0))).all()
    noise = _size(deviations - deviations.mean(axis=1)[:, None])
    return bool(among and len(own) > 3 and _size(miss - miss.mean()) < 0.3 * noise)


def _size(values: Array) -> float:
    return float(np.sqrt(np.mean(values * values)))


def _warn_of_summary(where: str, kind: str, argument: str) -> None:
    what = "an average" if kind == "mean" else "a total"
    checks.warn(
        f"{where} of {argument} looks like {what}, but is fitted as data; drop it if it is one"
    )
