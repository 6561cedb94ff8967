"""Scores a check's rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pytest_invariance._support.lazy import Array, np
from pytest_invariance._support.usercode import guarded
from pytest_invariance.engine.measure.scoring import OutputPair, Scorer
from pytest_invariance.engine.measure.table import Key, ScoreTable, Source
from pytest_invariance.errors import InvarianceError
from pytest_invariance.metrics.base import Metric, Observations
from pytest_invariance.transforms.chain import Edit

_MOST_KEPT_BYTES = 256
"""Outputs up to this size a row are kept for the examples. Larger ones are predicted again for those few rows."""

BaselineScores = Callable[[Edit, int, OutputPair], dict[str, Array]]
"""From an edit, the number of its draw and the model's pair: the baseline's scores, by metric."""


def scores_of(metric: Metric, seen: Observations) -> Array:
    with guarded(f"the metric {metric.name}"):
        scores = np.asarray(metric.score(seen))
    if scores.ndim not in (1, 2) or len(scores) != len(seen.outputs) or scores.dtype.kind not in "biuf":
        raise InvarianceError(
            f"the metric {metric.name} must give one number a row, and gave the shape {scores.shape}."
        )
    if np.isinf(scores).any():
        raise InvarianceError(f"{metric.name} overflows on these outputs. Scale them down in a `postprocess`.")
    return scores if scores.dtype.kind == "f" else scores.astype(float)


class Sweep:
    """May be asked for more rows after it has stopped."""

    def __init__(self, scorer: Scorer, baseline: BaselineScores | None = None) -> None:
        self.scorer, self.plan, self.baseline = scorer, scorer.plan, baseline
        self.read = np.zeros(len(self.plan.data), bool)
        self.cut_off = 0
        self.moved = self.found_something = False
        self._parts: list[ScoreTable] = []

    @property
    def table(self) -> ScoreTable:
        if len(self._parts) != 1:
            self._parts = [ScoreTable.merged(self._parts)]
        return self._parts[0]

    def score(self, rows: Array) -> ScoreTable:
        parts = []
        for batch in self.plan.batches(rows, self.scorer.device, self.scorer.predictor.chunk_rows):
            with self._progress(batch.rows):
                for draw in range(self.plan.check.spec.draws):
                    edit, cut_off = self.scorer.counted(self.plan.edit(batch, draw))
                    self.cut_off += cut_off
                    if len(edit):
                        parts.append(self._entries(edit, draw))
            self.read[batch.rows] = True
        self._parts.append(ScoreTable.merged(parts))
        return self._parts[-1]

    @contextmanager
    def _progress(self, rows: Array) -> Iterator[None]:
        """A chunk of texts can take minutes, so each batch that the model answers counts for its part of it."""
        report, predictor = self.plan.session.options.progress, self.scorer.predictor
        if report:
            done, sent = int(self.read.sum()), 0
            edited = len(rows) * self.plan.check.spec.draws if self.plan.chain else 0
            most = predictor.unpredicted(rows) + edited

            def advance(count: int) -> None:
                nonlocal sent
                sent += count
                report(done + len(rows) * min(sent / max(most, 1), 1), len(self.plan.rows))

            predictor.on_batch = advance
        try:
            yield
        finally:
            predictor.on_batch = None

    def _entries(self, edit: Edit, draw: int) -> ScoreTable:
        pair, metrics = self.scorer.run(edit), self.scorer.metrics
        self.moved |= bool(pair.moved.any())
        self.found_something |= pair.found_something
        degraded = [limit.metric.name for limit in self.plan.check.limits if limit.rule == "max_degradation"]
        scores: dict[Source, dict[str, Array]] = {
            "model": {name: scores_of(metric, pair.after) for name, metric in metrics.items()},
            "untransformed": {name: scores_of(metrics[name], pair.before) for name in degraded},
            "baseline": self.baseline(edit, draw, pair) if self.baseline else {},
        }
        columns: dict[Key, Array] = {"row": edit.before.rows, "draw": np.full(len(edit), draw, np.int16)}
        columns |= {(source, name): values for source, own in scores.items() for name, values in own.items()}
        return ScoreTable(columns | _facts(pair))


def _facts(pair: OutputPair) -> dict[Key, Any]:
    """What the report of a failure needs to know of each entry."""
    before, after, kind = pair.before, pair.after, pair.after.kind
    comparison, labelled = after.given_comparison, after.given_labels is not None
    facts: dict[Key, Any] = {"severity": comparison.change if comparison else kind.margin(after.outputs)}
    if comparison:
        facts["violated"] = comparison.violated > 0
    if comparison and comparison.wrong_way is not None:
        facts["wrong_way"] = comparison.wrong_way > 0
    if comparison and comparison.flipped is not None:
        facts["flipped"] = comparison.flipped > 0
    if "classes" in kind.traits:
        facts["decided"] = after.decisions
        if comparison and comparison.expected is not None:
            facts["expected"] = np.where(facts["flipped"], kind.decide(comparison.expected), after.decisions)
        if labelled:
            facts["label"] = after.labels
    if labelled and comparison and "hits" in kind.traits:
        facts["newly wrong"] = before.hits & ~after.hits
    if all(seen.outputs.dtype != object and seen.outputs[0].nbytes <= _MOST_KEPT_BYTES for seen in (before, after)):
        facts["clean"], facts["observed"] = before.outputs, after.outputs
    return facts
