"""Whether the probabilities mean what they say."""

from __future__ import annotations

import math

from pytest_invariance._support.lazy import Array, np
from pytest_invariance.metrics.base import Mean, Metric, Observations
from pytest_invariance.metrics.classification import FromProbabilities
from pytest_invariance.results.verdict import ReliabilityBin
from pytest_invariance.stats.intervals import Bounds, z_score
from pytest_invariance.stats.sample import Sample

_ONE_CLASS = frozenset({"labels", "target", "probabilities", "classes"})
_HALF_NORMAL_MEAN = math.sqrt(2 / math.pi)


def top_label(seen: Observations) -> tuple[Array, Array]:
    """Each row's highest probability, and whether that class is right. A `threshold` plays no part."""
    probabilities = seen.outputs
    top = probabilities.argmax(axis=1) if probabilities.shape[1] > 2 else probabilities[:, 1] >= probabilities[:, 0]
    return probabilities.max(axis=1), np.asarray(top == seen.labels, float)


class Nll(Mean):
    """The mean negative log of the right class's probability."""

    name = "nll"
    needs = frozenset({"labels", "target", "probabilities"})
    marker = "calibration"

    def score(self, seen: Observations) -> Array:
        if self.kind.multilabel:
            right = np.where(seen.labels, seen.outputs, 1 - seen.outputs)
        else:
            right = np.take_along_axis(seen.outputs, seen.labels[:, None], axis=1)
        return np.asarray(-np.log(np.maximum(right, np.finfo(float).eps)).mean(axis=1))


class Brier(Mean):
    """The mean of (p - y)² for two classes, summed over the classes for more."""

    name = "brier"
    span = (0, 2)
    needs = frozenset({"labels", "target", "probabilities"})
    marker = "calibration"

    def score(self, seen: Observations) -> Array:
        squares = (seen.outputs - self.kind.as_outputs(seen.labels)) ** 2
        return np.asarray(
            squares.mean(axis=1) if self.kind.multilabel or squares.shape[1] == 2 else squares.sum(axis=1)
        )


class Overconfidence(Mean):
    """Mean confidence minus accuracy."""

    name = "overconfidence"
    needs = _ONE_CLASS
    unit = "ratio"
    span = (-1, 1)
    marker = "calibration"

    def score(self, seen: Observations) -> Array:
        confidence, hit = top_label(seen)
        return np.asarray(confidence - hit)


def _shares(sample: Sample) -> Array:
    """Each score's weight, scaled to sum to 1."""
    weights = sample.weighted(np.ones(len(sample.scores)))
    return np.asarray(weights / (weights.sum() or math.nan))


class Ece(Metric):
    """Top-label expected calibration error, in `bins` bins of equal width."""

    name = "ece"
    needs = _ONE_CLASS
    reads = frozenset({"bins"})
    unit = "share"
    span = (0, 1)
    marker = "calibration"

    def score(self, seen: Observations) -> Array:
        return np.column_stack(top_label(seen))

    def _sums(self, sample: Sample, values: Array) -> Array:
        bins = np.minimum((sample.scores[:, 0] * self.options.bins).astype(int), self.options.bins - 1)
        return np.bincount(bins, values)

    def reduce(self, sample: Sample) -> float:
        confidence, hit = sample.scores.T
        return float(np.abs(self._sums(sample, _shares(sample) * (hit - confidence))).sum())

    def blame(self, scores: Array) -> Array:
        confidence, hit = scores.T
        return np.asarray(confidence * (1 - hit))

    def _variances(self, sample: Sample) -> tuple[Array, Array]:
        """The variance of each bin's gap, as observed and for a calibrated model. A unit's scores count as one."""
        confidence, hit = sample.scores.T
        scale = _shares(sample) ** 2 * len(confidence) / sample.unit_count
        perfect = self._sums(sample, scale * confidence * (1 - confidence))
        return np.maximum(self._sums(sample, scale * (hit - confidence) ** 2), perfect), perfect

    def bounds(self, sample: Sample, alpha: float) -> Bounds:
        """Binned ECE sums the absolute gaps of the bins, so sampling noise biases it upward.

        Each gap is treated as normal. The upper bound is the usual normal one, which the bias only makes safer. In a
        calibrated bin with standard deviation s, the absolute gap is half-normal, with mean s * sqrt(2 / pi) and
        variance s² * (1 - 2 / pi). The lower bound subtracts that mean and that spread. It is at least the lower
        bound of the overall gap, which has no such bias and which ECE cannot be below.

        On the bias: Kumar, Liang and Ma, "Verified Uncertainty Calibration", NeurIPS 2019.
        """
        value, (variances, _) = self.reduce(sample), self._variances(sample)
        half = z_score(alpha) * math.sqrt(variances.sum())
        debiased = value - _HALF_NORMAL_MEAN * np.sqrt(variances).sum() - math.sqrt(1 - 2 / math.pi) * half
        overall = abs(sample.mean(sample.scores[:, 1] - sample.scores[:, 0])) - half
        return Bounds(float(max(0, debiased, overall)), value + half)

    def extras(self, sample: Sample) -> dict[str, float]:
        return {"perfect": float(_HALF_NORMAL_MEAN * np.sqrt(self._variances(sample)[1]).sum())}

    def reliability(self, sample: Sample) -> list[ReliabilityBin]:
        ones = np.ones(len(sample.scores))
        sums = (self._sums(sample, sample.weighted(values)) for values in (*sample.scores.T, ones))
        return [
            ReliabilityBin(confidence=confidence / weight, accuracy=hits / weight, rows=round(rows))
            for confidence, hits, weight, rows in zip(*sums, self._sums(sample, ones), strict=True)
            if weight
        ]


class ClassBias(FromProbabilities):
    """The gap between a class's mean probability and its share of the rows, relative to that share."""

    name = "class_bias"
    unit = "ratio"
    marker = "calibration"

    def of_class(self, probabilities: Array, truth: Array, sample: Sample) -> float:
        return abs(sample.mean(probabilities) / share - 1) if (share := sample.mean(truth)) else math.nan
