"""What it is for one case to break a check, and how near a case came to it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

from pytest_invariance._support.lazy import Array, np
from pytest_invariance.engine.measure.run import scores_of
from pytest_invariance.engine.measure.scoring import OutputPair, Scorer
from pytest_invariance.engine.measure.table import Key, ScoreTable
from pytest_invariance.metrics.base import Metric
from pytest_invariance.results.verdict import Result
from pytest_invariance.schema.parameters import Range


class Grade(IntEnum):
    """Shrinking keeps a case's grade: any signal that is small enough moves the output too little."""

    NO_EVIDENCE = -1
    HOLDS = 0
    BREAKS = 1
    WRONG_WAY = 2


@dataclass(frozen=True)
class FailureCriterion:
    fact: str
    """The field of a comparison, and the column of a table, that says whether a case breaks the check."""

    def grades(self, pair: OutputPair) -> Array:
        return self._graded(vars(pair.after.comparison))

    def grades_in(self, table: ScoreTable) -> Array:
        return self._graded(table.columns)

    def _graded(self, facts: Mapping[Key, Array] | Mapping[str, Array]) -> Array:
        grades = np.nan_to_num(facts[self.fact].astype(float), nan=Grade.NO_EVIDENCE)
        wrong_way = facts.get("wrong_way")
        return grades if wrong_way is None else np.where(wrong_way > 0, Grade.WRONG_WAY, grades)

    def pressure(self, pair: OutputPair) -> tuple[Array, Array]:
        """How near each case came to a criterion, and how much of that its edit did. Higher is worse for the model."""
        if self.fact != "flipped":
            change = np.nan_to_num(pair.after.comparison.change)
            return change, change
        before, after = (seen.kind.margin(seen.outputs) for seen in (pair.before, pair.after))
        return -after, before - after


@dataclass(frozen=True)
class PastLimit(FailureCriterion):
    """A row breaks the check if its own score is past a metric's `max`."""

    metric: Metric
    limit: float

    def grades(self, pair: OutputPair) -> Array:
        return np.asarray(self.metric.excess(scores_of(self.metric, pair.after), self.limit, 1) > 1e-12, float)


def criterion_for_search(scorer: Scorer) -> FailureCriterion:
    expectation, tolerance = scorer.check.expectation, scorer.check.spec.tolerance
    if expectation.gives == "direction":
        # A range that reaches "no change" holds edits too small to move any model by more than its rounding.
        reaches_nothing = any(
            isinstance(value, Range) and not value.whole and value.low <= step.neutral.get(name, 0) <= value.high
            for step in scorer.plan.chain.steps
            for name, value in step.parameters().items()
        )
        only_forbids_a_way = (tolerance is not None or reaches_nothing) and not expectation.least_move
        return FailureCriterion("wrong_way" if only_forbids_a_way else "violated")
    return FailureCriterion("flipped" if "decision" in scorer.kind.traits and tolerance is None else "violated")


def criterion_for_limit(scorer: Scorer, broken: Result) -> FailureCriterion | None:
    """What put a row at fault for a broken limit. None where ever smaller changes would do so too."""
    metric = scorer.metrics[broken.metric]
    if scorer.check.expectation.gives == "direction":
        return FailureCriterion("wrong_way")
    if "transform" in metric.needs and broken.rule == "max" and broken.max is not None:
        return PastLimit("violated", metric, broken.max)
    criterion = criterion_for_search(scorer)
    return criterion if criterion.fact == "flipped" or scorer.check.spec.tolerance else None
