"""What came out, set against what should have."""

from __future__ import annotations

from dataclasses import dataclass

from pytest_invariance.lazy import Array


@dataclass(frozen=True)
class Standard:
    """How strictly a check compares."""

    rounding: Array
    """For each row, the largest change that is no change."""
    tolerance: float | None = None
    relative: bool = False
    focus: int | None = None
    """The index of the check's `class`."""


@dataclass(frozen=True)
class Comparison:
    """One value a row in each array. NaN marks a row that cannot be judged, which is not counted."""

    change: Array
    violated: Array
    expected: Array | None = None
    flipped: Array | None = None
    effect: Array | None = None
    wrong_way: Array | None = None
    focus: int | None = None
    """The class that was judged."""
