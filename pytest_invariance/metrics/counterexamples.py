"""The one metric that a search gives."""

from __future__ import annotations

from pytest_invariance.lazy import Array
from pytest_invariance.metrics.base import Metric, Observations


class Counterexamples(Metric):
    """1 if `search` found a case that breaks the check, and otherwise 0."""

    name = "counterexamples"
    needs = frozenset({"transform", "search"})
    span = (0, 1)
    has_bounds = False

    def score(self, seen: Observations) -> Array:
        return seen.comparison.violated

    def reduce(self, scores: Array) -> float:
        return float(scores.any())

    def blame(self, scores: Array) -> Array:
        return scores
