"""What it is for one case to break a check, and how near a case came to it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

from pytest_invariance._support.lazy import Array, np
from pytest_invariance.engine.measure.run import scores_of
from pytest_invariance.engine.measure.scoring import Experiment, Trial
from pytest_invariance.engine.measure.table import Key, Ledger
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
class Breach:
    fact: str
    """The field of a comparison, and the column of a ledger, that says whether a case breaks the check."""

    def grades(self, trial: Trial) -> Array:
        return self._graded(vars(trial.after.comparison))

    def grades_in(self, ledger: Ledger) -> Array:
        return self._graded(ledger.columns)

    def _graded(self, facts: Mapping[Key, Array] | Mapping[str, Array]) -> Array:
        grades = np.nan_to_num(facts[self.fact].astype(float), nan=Grade.NO_EVIDENCE)
        wrong_way = facts.get("wrong_way")
        return grades if wrong_way is None else np.where(wrong_way > 0, Grade.WRONG_WAY, grades)

    def pressure(self, trial: Trial) -> tuple[Array, Array]:
        """How near each case came to a breach, and how much of that its edit did. Higher is worse for the model."""
        if self.fact != "flipped":
            change = np.nan_to_num(trial.after.comparison.change)
            return change, change
        before, after = (seen.kind.margin(seen.outputs) for seen in (trial.before, trial.after))
        return -after, before - after


@dataclass(frozen=True)
class PastLimit(Breach):
    """A row breaks the check if its own score is past a metric's `max`."""

    metric: Metric
    limit: float

    def grades(self, trial: Trial) -> Array:
        return np.asarray(self.metric.excess(scores_of(self.metric, trial.after), self.limit, 1) > 1e-12, float)


def searched_breach(experiment: Experiment) -> Breach:
    expectation, tolerance = experiment.check.expectation, experiment.check.spec.tolerance
    if expectation.gives == "direction":
        # A range that reaches "no change" holds edits too small to move any model by more than its rounding.
        reaches_nothing = any(
            isinstance(value, Range) and not value.whole and value.low <= step.neutral.get(name, 0) <= value.high
            for step in experiment.plan.chain.steps
            for name, value in step.parameters().items()
        )
        only_forbids_a_way = (tolerance is not None or reaches_nothing) and not expectation.least_move
        return Breach("wrong_way" if only_forbids_a_way else "violated")
    return Breach("flipped" if "decision" in experiment.kind.traits and tolerance is None else "violated")


def breach_of(experiment: Experiment, broken: Result) -> Breach | None:
    """What put a row at fault for a broken limit. None where ever smaller changes would do so too."""
    metric = experiment.metrics[broken.metric]
    if experiment.check.expectation.gives == "direction":
        return Breach("wrong_way")
    if "transform" in metric.needs and broken.rule == "max" and broken.max is not None:
        return PastLimit("violated", metric, broken.max)
    breach = searched_breach(experiment)
    return breach if breach.fact == "flipped" or experiment.check.spec.tolerance else None
