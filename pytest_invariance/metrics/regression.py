"""How far numbers are from the right ones."""

from __future__ import annotations

import math

from pytest_invariance._support.lazy import Array, np
from pytest_invariance.metrics.base import Mean, Metric, Observations, Rate
from pytest_invariance.outputs.values import difference, reduced
from pytest_invariance.stats.intervals import Bounds
from pytest_invariance.stats.sample import Sample

_VALUES = frozenset({"labels", "target", "values"})


def _errors(seen: Observations) -> Array:
    return difference(seen.outputs, seen.labels, "label")


class Mae(Mean):
    """The mean absolute error."""

    name = "mae"
    needs = _VALUES

    def score(self, seen: Observations) -> Array:
        return reduced(np.mean, np.abs(_errors(seen)))


class Rmse(Metric):
    """The root of the mean squared error."""

    name = "rmse"
    needs = _VALUES
    over_draws = "mean"

    def score(self, seen: Observations) -> Array:
        return reduced(np.mean, _errors(seen) ** 2)

    def reduce(self, sample: Sample) -> float:
        return math.sqrt(sample.mean(sample.scores))

    def bounds(self, sample: Sample, alpha: float) -> Bounds:
        return Bounds(*(end and math.sqrt(end) for end in sample.mean_bounds(sample.scores, self.span, alpha)))

    def difference_bounds(self, sample: Sample, reference: Array, alpha: float) -> Bounds:
        """a - b is (a² - b²) / (a + b)."""
        roots = math.sqrt(sample.mean(sample.scores)) + math.sqrt(sample.mean(reference))
        of_squares = sample.difference_bounds(sample.scores - reference, math.inf, alpha)
        return Bounds(*(end and end / roots for end in of_squares))

    def blame(self, scores: Array) -> Array:
        return scores


class Bias(Mean):
    """The mean of output minus label. A `max` with no `min` holds on both sides of zero."""

    name = "bias"
    needs = _VALUES
    better = "zero"
    span = (-math.inf, math.inf)

    def score(self, seen: Observations) -> Array:
        return reduced(np.mean, _errors(seen))


class Coverage(Rate):
    """The share of labels inside their interval, ends included."""

    name = "coverage"
    needs = frozenset({"labels", "target", "intervals"})
    better = "higher"
    marker = "calibration"

    def score(self, seen: Observations) -> Array:
        below, above = (difference(seen.outputs[..., end], seen.labels, "label") for end in (0, 1))
        return reduced(np.mean, np.where(np.isnan(below), np.nan, (below <= 0) & (above >= 0)))
