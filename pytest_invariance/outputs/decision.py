"""How a row's probabilities become a class."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_invariance.lazy import Array, np


@dataclass(frozen=True)
class DecisionRule:
    precedence: tuple[int, ...] | None = None
    """The classes' columns, with the one that wins a tie first. None is their own order."""
    threshold: float | None = None
    """The probability from which the first of two classes is decided. Without it, the likeliest class is."""

    def decide(self, probabilities: Array) -> Array:
        order = np.array(self.precedence or range(probabilities.shape[1]))
        if self.threshold is not None:
            return np.asarray(np.where(probabilities[:, order[0]] >= self.threshold, order[0], order[1]))
        return np.asarray(
            order[probabilities[:, order].argmax(axis=1)] if self.precedence else probabilities.argmax(axis=1)
        )

    def reordered(self, columns: Sequence[int]) -> DecisionRule:
        """The same rule, for `probabilities[:, columns]`."""
        moved_to = np.argsort(columns)
        return DecisionRule(tuple(moved_to[list(self.precedence or range(len(columns)))].tolist()), self.threshold)


LIKELIEST = DecisionRule()
ABOVE_HALF = DecisionRule(threshold=0.5 + 2**-53)
"""For independent scores, which libraries decide by `> 0.5`."""
