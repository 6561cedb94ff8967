"""Looks for the column values where violations gather. It advises, and never gates."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from pytest_invariance._support.lazy import Array, np
from pytest_invariance._support.redaction import unless_redacted
from pytest_invariance._support.seeding import key_of, splitmix64
from pytest_invariance.data.dataset import Dataset
from pytest_invariance.data.inputs.cells import numbers_in
from pytest_invariance.engine.measure.slices import value_names
from pytest_invariance.errors import InvarianceError
from pytest_invariance.results.verdict import WeakSlice
from pytest_invariance.stats.intervals import clopper_pearson

_MOST_FOUND = 3
_MOST_COLUMNS = 500
_FEWEST_ROWS = 5
_BINS = 5
_ALPHA = 0.01


class _SliceCandidate(NamedTuple):
    strength: float
    name: str
    inside: Array


def weak_slices(data: Dataset, rows: Array, at_fault: Array) -> list[WeakSlice]:
    """Chooses on one half of the rows and reports the other's figures: one set for both would flatter any choice."""
    choosing = (splitmix64(key_of("half"), rows) & np.uint64(1)).astype(bool)
    if not (at_fault[choosing].any() and at_fault[~choosing].any()):
        return []
    candidates = sorted(_candidates(data, rows, at_fault, choosing), key=lambda candidate: -candidate.strength)
    found = []
    for _, name, inside in candidates[:_MOST_FOUND]:
        here, elsewhere = at_fault[inside & ~choosing], at_fault[~inside & ~choosing]
        if min(len(here), len(elsewhere)) < _FEWEST_ROWS:
            continue
        least = clopper_pearson(here.sum(), len(here), _ALPHA).lower or 0
        if least > (clopper_pearson(elsewhere.sum(), len(elsewhere), 0.2).upper or 0):
            found.append(WeakSlice(name=name, rows=len(here), value=here.mean(), elsewhere=elsewhere.mean()))
    return found


def _candidates(data: Dataset, rows: Array, at_fault: Array, choosing: Array) -> Iterator[_SliceCandidate]:
    """Each column's worst value, or worst fifth where it holds many numbers."""
    overall = at_fault[choosing].mean()
    may_bin = unless_redacted(lambda: True, False)  # a bin is named by two cells
    for name in list(data.columns)[:_MOST_COLUMNS]:
        try:
            column, codes = data.cells(name)[rows], data.groups([name])[rows]
        except (InvarianceError, TypeError):
            continue
        binned = may_bin and column.dtype.kind in "iuf" and len(np.unique(codes)) > 4 * _BINS
        if binned:
            numbers = numbers_in(column).astype(float)
            edges = np.nanquantile(numbers, np.arange(1, _BINS) / _BINS, method="lower")
            codes = np.where(np.isnan(numbers), _BINS, np.searchsorted(edges, numbers))
        sizes, faults = np.bincount(codes[choosing]), np.bincount(codes[choosing], at_fault[choosing])
        rest = 1 - sizes / choosing.sum()
        strengths = np.where(sizes >= _FEWEST_ROWS, (faults - overall * sizes) / np.sqrt(sizes * rest + 1e-9), 0)
        if strengths.max() > 1e-3:
            inside = codes == strengths.argmax()
            members = rows[inside]
            ends = members[[numbers[inside].argmin(), numbers[inside].argmax()]] if binned else members[:1]
            value = "..".join(dict.fromkeys(value_names(data, name, ends)))
            yield _SliceCandidate(float(strengths.max()), f"{name}={value}", inside)
