"""Whether the decisions are right."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import ClassVar

from pytest_invariance._support.lazy import Array, np, pd
from pytest_invariance.metrics.base import Mean, Metric, Observations, Rate
from pytest_invariance.outputs.classes import class_index
from pytest_invariance.stats.sample import Sample


class Accuracy(Rate):
    """The share of rows that are decided right."""

    name = "accuracy"
    needs = frozenset({"labels", "target", "hits"})
    better = "higher"

    def score(self, seen: Observations) -> Array:
        return seen.hits.astype(float)


class PerClass(Metric):
    """For the check's `class`, else the second of two, else the mean over the classes."""

    reads = frozenset({"class"})

    @property
    def focus(self) -> int | None:
        binary = len(self.kind.classes) == 2 and not self.kind.multilabel
        return 1 if self.options.focus is None and binary else self.options.focus

    @property
    def judged_class(self) -> str | None:
        return None if self.focus is None else self.kind.classes[self.focus]


def _support_of_mean(counts: Array) -> float:
    """The effective sample size of a macro average over classes with these supports."""
    counts = counts[counts > 0]
    return float(len(counts) ** 2 / (1 / counts).sum()) if len(counts) else 0


class FromCounts(PerClass):
    """A ratio of right decisions. Scores are a row's decision and its label, side by side."""

    needs = frozenset({"labels", "target", "class sets"})
    better = "higher"
    unit = "share"
    span = (0, 1)
    decided_weight: ClassVar[float]
    """The denominator is this much of the rows decided as a class, and the rest of the rows labelled so."""

    def score(self, seen: Observations) -> Array:
        return np.column_stack([seen.decisions, seen.labels]).astype(np.float32)

    def _counts(self, scores: Array, weights: Array | None = None) -> Array:
        """For each class: the rows decided right, decided so, and labelled so."""
        decided, labelled = np.hsplit(scores, 2)
        weights = np.ones(len(scores)) if weights is None else weights
        if self.kind.multilabel:
            return np.array([weights @ each for each in (decided * labelled, decided, labelled)])
        decided, labelled = decided[:, 0].astype(int), labelled[:, 0].astype(int)
        tallies = [(decided, weights * (decided == labelled)), (decided, weights), (labelled, weights)]
        return np.array([np.bincount(classes, each, len(self.kind.classes)) for classes, each in tallies])

    def reduce(self, sample: Sample) -> float:
        right, decided, labelled = self._counts(sample.scores, sample.weights)
        whole = self.decided_weight * decided + (1 - self.decided_weight) * labelled
        if self.focus is not None:
            if not whole[self.focus]:
                return 0.0 if labelled[self.focus] else math.nan  # never deciding a class that is there scores 0
            return float(right[self.focus] / whole[self.focus])
        present = (decided + labelled > 0) | self.kind.multilabel
        return float((right / np.maximum(whole, 1e-9))[present].mean())

    def support(self, scores: Array) -> float:
        _, decided, labelled = self._counts(scores)
        whole = self.decided_weight * decided + (1 - self.decided_weight) * labelled
        return _support_of_mean(whole if self.focus is None else whole[[self.focus]])

    def blame(self, scores: Array) -> Array:
        decided, labelled = np.hsplit(scores, 2)
        if self.focus is None:
            return np.asarray((decided != labelled).sum(axis=1), float)
        said, was = (
            side[:, self.focus] > 0 if self.kind.multilabel else side[:, 0] == self.focus
            for side in (decided, labelled)
        )
        return np.asarray(self.decided_weight * (said & ~was) + (1 - self.decided_weight) * (was & ~said))


class Precision(FromCounts):
    """Of the rows decided as a class, the share that are."""

    name = "precision"
    decided_weight = 1


class Recall(FromCounts):
    """Of the rows of a class, the share that are decided so."""

    name = "recall"
    decided_weight = 0


class F1(FromCounts):
    """The harmonic mean of precision and recall."""

    name = "f1"
    decided_weight = 0.5


class FromProbabilities(PerClass):
    """Scores are the probabilities of the classes that matter, then the label."""

    needs = frozenset({"labels", "target", "probabilities"})

    def score(self, seen: Observations) -> Array:
        if self.focus is None:
            return np.column_stack([seen.outputs, seen.labels])
        return np.column_stack([seen.outputs[:, self.focus], self.kind.as_outputs(seen.labels)[:, self.focus]])

    def split(self, scores: Array) -> tuple[Array, Array]:
        """The probabilities, and whether each is of the right class."""
        if self.focus is not None or self.kind.multilabel:
            probabilities, truth = np.hsplit(scores, 2)
            return probabilities, truth > 0
        return scores[:, :-1], scores[:, -1:] == np.arange(scores.shape[1] - 1)

    @abstractmethod
    def of_class(self, probabilities: Array, truth: Array, sample: Sample) -> float: ...

    def reduce(self, sample: Sample) -> float:
        probabilities, truth = self.split(sample.scores)
        values = (
            self.of_class(probabilities[:, index], truth[:, index], sample)
            for index in np.flatnonzero(truth.any(axis=0))
        )
        defined = [value for value in values if not math.isnan(value)]
        return sum(defined) / len(defined) if defined else math.nan

    def blame(self, scores: Array) -> Array:
        probabilities, truth = self.split(scores)
        return np.asarray(np.where(truth, 1 - probabilities, probabilities).max(axis=1) - 0.5)


class Auc(FromProbabilities):
    """The area under the ROC curve: one class against the rest."""

    name = "auc"
    better = "higher"
    unit = "share"
    span = (0, 1)

    def support(self, scores: Array) -> float:
        positives = self.split(scores)[1].sum(axis=0)
        return _support_of_mean(np.minimum(positives, len(scores) - positives))

    def of_class(self, probabilities: Array, truth: Array, sample: Sample) -> float:
        """The Mann-Whitney statistic: the chance that a positive outranks a negative, with ties counting half."""
        positives, negatives = probabilities[truth], probabilities[~truth]
        if sample.weights is None:
            own, below = None, np.arange(len(negatives) + 1)
            negatives.sort()
        else:
            order = np.argsort(negatives)
            own, below = sample.weights[truth], np.append(0, np.cumsum(sample.weights[~truth][order]))
            negatives = negatives[order]
        if not (below[-1] and (len(positives) if own is None else own.any())):
            return math.nan
        left, right = (np.searchsorted(negatives, positives, side) for side in ("left", "right"))
        return float(np.average(below[left] + below[right], weights=own) / 2 / below[-1])


class Cost(Mean):
    """The mean of the check's `costs`. A pair that they leave out costs nothing."""

    name = "cost"
    needs = frozenset({"labels", "target", "classes", "costs"})
    reads = frozenset({"costs"})
    span = (-math.inf, math.inf)

    def score(self, seen: Observations) -> Array:
        classes = self.kind.classes
        table = np.zeros((len(classes), len(classes)))
        for label, row in (self.options.costs or {}).items():
            for decided, cost in row.items():
                table[class_index(classes, label), class_index(classes, decided)] = cost
        return np.asarray(table[seen.labels, seen.decisions])


class NegativeFlipRate(Rate):
    """The share of rows that the baseline gets right and this model wrong."""

    name = "negative_flip_rate"
    needs = frozenset({"labels", "target", "hits", "baseline"})

    def score(self, seen: Observations) -> Array:
        return seen.hits.astype(float)

    def against_baseline(self, scores: Array, baseline: Array) -> Array:
        return np.asarray(baseline * (1 - scores))


class DisagreementRate(Rate):
    """The share of rows that the baseline and this model decide differently."""

    name = "disagreement_rate"
    needs = frozenset({"decision", "baseline"})

    def score(self, seen: Observations) -> Array:
        # 24 bits of a hash of the decision's name: a recorded baseline holds float32, and no text.
        names = self.kind.decision_names(seen.outputs)
        return np.asarray(pd.util.hash_array(names.astype(object)) >> np.uint64(40), float)

    def against_baseline(self, scores: Array, baseline: Array) -> Array:
        return np.asarray(scores != baseline, float)
