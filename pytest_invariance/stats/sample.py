"""The scores that a metric reduces, and the slices that they fall into."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from pytest_invariance._support.lazy import Array, np


@dataclass(frozen=True)
class Partition:
    """Slices that share no row. The whole set is a partition of one, named None."""

    names: Sequence[str | None]
    codes: Array
    """For every row of the data, the index of its slice, or -1."""

    def split(self, rows: Array) -> Iterator[tuple[int, Array]]:
        """Each slice that holds some of `rows`, with their positions in it, in order."""
        codes = self.codes[rows]
        order = np.argsort(codes, kind="stable")
        for positions in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
            if len(positions) and codes[positions[0]] >= 0:
                yield int(codes[positions[0]]), positions


@dataclass(frozen=True)
class Sample:
    """The scores that one value rests on: a slice's, without the rows that were not counted."""

    scores: Array
    rows: Array
    units: Array
    """What is independent: the row, or its group."""

    @cached_property
    def row_count(self) -> int:
        return distinct_count(self.rows)

    @cached_property
    def unit_count(self) -> int:
        return self.row_count if self.units is self.rows else len(np.unique(self.units))


def distinct_count(ordered: Array) -> int:
    return int(np.count_nonzero(np.diff(ordered))) + 1 if len(ordered) else 0
