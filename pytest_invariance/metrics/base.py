from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

from pytest_invariance._support.lazy import Array, np
from pytest_invariance.outputs.base import Comparison, OutputKind
from pytest_invariance.results.verdict import ReliabilityBin
from pytest_invariance.stats.intervals import Bounds, clopper_pearson, jackknife, paired, student_t, unit_means
from pytest_invariance.stats.sample import Sample


@dataclass(frozen=True)
class Observations:
    """What the model did on some rows."""

    kind: OutputKind
    outputs: Array
    """On the transformed rows, or on the clean ones in a check that varies nothing."""
    given_labels: Array | None = None
    given_comparison: Comparison | None = None

    @property
    def labels(self) -> Array:
        """For a metric that needs "labels". They have been carried through `expect`."""
        assert self.given_labels is not None
        return self.given_labels

    @property
    def comparison(self) -> Comparison:
        """For a metric that needs "transform"."""
        assert self.given_comparison is not None
        return self.given_comparison

    @cached_property
    def decisions(self) -> Array:
        return self.kind.decide(self.outputs)

    @property
    def hits(self) -> Array:
        return np.asarray((self.decisions == self.labels).reshape(len(self.outputs), -1).all(axis=1))


@dataclass(frozen=True)
class MetricOptions:
    """The keys of a check that its metrics read."""

    focus: int | None = None
    bins: int = 15
    costs: Mapping[str, Mapping[str, float]] | None = None


class Metric(ABC):
    """Scores rows, then reduces the scores, so that slices cost no inference."""

    name: ClassVar[str]
    needs: ClassVar[frozenset[str]] = frozenset()
    """Keys of `needs.OF_THE_CHECK` and `needs.OF_THE_OUTPUT`."""
    reads: ClassVar[frozenset[str]] = frozenset()
    """Which of the check's `class`, `bins` and `costs` it uses."""
    better: ClassVar[Literal["lower", "higher", "zero"]] = "lower"
    unit: ClassVar[Literal["share", "ratio", "change", "number"]] = "number"
    """A share is from 0 to 1. A ratio may be written with `%` too. A change is in the output's units."""
    span: ClassVar[tuple[float, float]] = (0, math.inf)
    """The values that it can take."""
    over_draws: ClassVar[Literal["mean", "max", "pool"]] = "pool"
    has_bounds: ClassVar[bool] = True
    marker: ClassVar[str | None] = None

    def __init__(self, kind: OutputKind, options: MetricOptions) -> None:
        self.kind, self.options = kind, options

    @abstractmethod
    def score(self, seen: Observations) -> Array:
        """One number a row, or several. A row whose first is NaN is not counted."""

    @abstractmethod
    def reduce(self, scores: Array) -> float:
        """The value on these rows, of which there is at least one. NaN where it is undefined."""

    @abstractmethod
    def blame(self, scores: Array) -> Array:
        """How much each row makes the value worse."""

    def excess(self, scores: Array, limit: float, sign: int) -> Array:
        """`blame` against a `max` (`sign` is 1) or a `min` (-1). Above 0 is at fault."""
        return self.blame(scores)

    def bounds(self, sample: Sample, alpha: float) -> Bounds:
        lower, upper = jackknife(lambda keep: self.reduce(sample.scores[keep]), sample.units, alpha)
        if self.unit != "share":
            return Bounds(lower, upper)
        # Flawless rows show no spread, so a share is never held surer than a rate of the rows that it is a share of.
        count = min(self.support(sample.scores) * sample.row_count / len(sample.scores), sample.unit_count)
        rate = clopper_pearson(self.reduce(sample.scores) * count, count, alpha)
        if lower is None or upper is None:
            return rate
        return Bounds(max(min(lower, rate.lower or 0), 0), min(max(upper, rate.upper or 0), 1))

    def support(self, scores: Array) -> float:
        """How many of these entries a share rests on: for a recall, only those of its class."""
        return len(scores)

    @property
    def judged_class(self) -> str | None:
        return None

    def worse_by(self, value: float, reference: float) -> float:
        if self.better == "zero":
            return abs(value) - abs(reference)
        return value - reference if self.better == "lower" else reference - value

    def difference_bounds(self, sample: Sample, reference: Array, alpha: float) -> Bounds:
        """Bounds of `worse_by`, where `reference` holds other scores for the same entries."""

        def worse_by(keep: Array) -> float:
            return self.worse_by(self.reduce(sample.scores[keep]), self.reduce(reference[keep]))

        return jackknife(worse_by, sample.units, alpha)

    def against_baseline(self, scores: Array, baseline: Array) -> Array:
        """For a metric that needs "baseline": each row's score, from what `score` gave for both models."""
        return scores

    def extras(self, sample: Sample) -> dict[str, float]:
        """Other figures to print beside the value."""
        return {}

    def reliability(self, sample: Sample) -> list[ReliabilityBin]:
        return []


class Mean(Metric):
    """The mean of one score a row."""

    over_draws: ClassVar[Literal["mean", "max", "pool"]] = "mean"

    @property
    def bounded(self) -> bool:
        """Whether every score is from 0 to 1, which allows exact bounds and an early stop."""
        return self.unit == "share" or (self.unit == "change" and self.span[0] == 0 and "share" in self.kind.traits)

    def reduce(self, scores: Array) -> float:
        return float(scores.mean())

    def blame(self, scores: Array) -> Array:
        return np.asarray({"lower": np.positive, "higher": np.negative, "zero": np.abs}[self.better](scores))

    def excess(self, scores: Array, limit: float, sign: int) -> Array:
        return np.asarray(sign * (scores - limit))

    def bounds(self, sample: Sample, alpha: float) -> Bounds:
        if self.bounded:
            return clopper_pearson(self.reduce(sample.scores) * sample.unit_count, sample.unit_count, alpha)
        return student_t(unit_means(sample.scores, sample.units), alpha)

    def difference_bounds(self, sample: Sample, reference: Array, alpha: float) -> Bounds:
        if self.better == "zero":
            return super().difference_bounds(sample, reference, alpha)
        differences = (sample.scores - reference) * (1 if self.better == "lower" else -1)
        return (paired if self.bounded else student_t)(unit_means(differences, sample.units), alpha)


class Rate(Mean):
    """The share of rows on which something happens."""

    unit = "share"
    span = (0, 1)
