"""A parameter that varies, as a line of whole-numbered positions on which 0 changes the least.

Hypothesis and the shrinker work on positions: floats shrink toward round numbers, not toward small ones.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from pytest_invariance.columns import python_value
from pytest_invariance.document import written
from pytest_invariance.lazy import Array, np
from pytest_invariance.parameters import OneOf, Range

_LEAST_POSITIONS = 1000
_PAST_THE_ENDS = 0.1
"""Faults gather at the ends of a range, so random values are drawn from a wider one and clipped."""


class Axis(ABC):
    """A case holds one *setting* for each axis: the number in a range, or the index of one of several values."""

    below: int
    above: int
    """How many positions there are on each side of 0."""

    @abstractmethod
    def setting(self, position: int) -> float: ...

    @abstractmethod
    def position(self, setting: float) -> float:
        """Not whole for a setting that was drawn between two positions."""

    @abstractmethod
    def values(self, settings: Sequence[Any]) -> Array:
        """What the transform gets."""

    @abstractmethod
    def setting_of(self, value: Any) -> float | None:
        """None for a value that the contract does not allow."""

    @abstractmethod
    def anywhere(self, rng: np.random.Generator) -> float: ...

    @abstractmethod
    def near(self, setting: float, rng: np.random.Generator, spread: float) -> float:
        """`spread` is a share of the whole axis."""

    def value(self, setting: float) -> Any:
        return python_value(self.values([setting])[0])

    def size(self, setting: float) -> float:
        """How far from the least change it is, from 0 to 1."""
        return abs(self.position(setting)) / max(self.below, self.above, 1)


class Span(Axis):
    def __init__(self, declared: Range, neutral: float) -> None:
        self.declared, self.width = declared, declared.high - declared.low
        self.origin = self._within(neutral)
        exact = declared.whole or not self.width
        self.step = 1 if exact else 10.0 ** max(math.floor(math.log10(self.width / _LEAST_POSITIONS)), -300)
        self.below, self.above = (math.ceil(abs(self.position(end))) for end in (declared.low, declared.high))

    def _within(self, number: float) -> float:
        number = min(max(number, self.declared.low), self.declared.high)
        return round(number) if self.declared.whole else float(number)

    def setting(self, position: int) -> float:
        number = self.origin + position * self.step
        return self._within(number if self.declared.whole or not position else float(f"{number:.12g}"))

    def position(self, setting: float) -> float:
        return setting - self.origin if self.declared.whole else round((setting - self.origin) / self.step, 6)

    def values(self, settings: Sequence[Any]) -> Array:
        return np.array(settings, np.int64 if self.declared.whole else float)

    def setting_of(self, value: Any) -> float | None:
        return self._within(value) if type(value) in (int, float) and value == self._within(value) else None

    def anywhere(self, rng: np.random.Generator) -> float:
        return self._within(self.declared.low + self.width * rng.uniform(-_PAST_THE_ENDS, 1 + _PAST_THE_ENDS))

    def near(self, setting: float, rng: np.random.Generator, spread: float) -> float:
        return self._within(setting + max(self.width * spread, self.declared.whole) * rng.normal())


class Choice(Axis):
    """Numbers are ordered by their distance from no change, and other values as the contract lists them."""

    def __init__(self, declared: OneOf, neutral: float) -> None:
        count = len(declared.values)
        self.options = declared.at((np.arange(count) + 0.5) / count)
        self.below, self.above = 0, count - 1
        distances = np.zeros(count)
        if self.options.dtype != object:
            distances = np.abs(self.options - np.clip(neutral, self.options.min(), self.options.max()))
        self._order = np.argsort(distances, kind="stable")
        self._positions = np.argsort(self._order)
        self._indices = {written(self.value(index)): index for index in range(count)}

    def setting(self, position: int) -> float:
        return int(self._order[position])

    def position(self, setting: float) -> float:
        return int(self._positions[int(setting)])

    def values(self, settings: Sequence[Any]) -> Array:
        return np.asarray(self.options[list(settings)])

    def setting_of(self, value: Any) -> float | None:
        return self._indices.get(written(float(value) if type(value) is int and self.options.dtype == float else value))

    def anywhere(self, rng: np.random.Generator) -> float:
        return int(rng.integers(len(self.options)))

    def near(self, setting: float, rng: np.random.Generator, spread: float) -> float:
        return self.anywhere(rng) if rng.random() < spread else setting
