"""From scores to results: a value past its limit fails, on the whole set or on any slice."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from pytest_invariance._support.lazy import Array
from pytest_invariance._support.usercode import guarded, is_built_in
from pytest_invariance._support.wording import plural
from pytest_invariance.contract.contract import Check, Limit
from pytest_invariance.contract.spec import Evidence
from pytest_invariance.engine.measure.table import Role, ScoreTable, Tally, counted, is_counted
from pytest_invariance.metrics.base import Metric, Rate
from pytest_invariance.results.verdict import Difference, Result, ResultStatus, Rule
from pytest_invariance.stats.intervals import Bounds
from pytest_invariance.stats.sample import Sample

ALPHA = 0.05
"""The error rate of each side of an interval."""
REFERENCE_ROLES: dict[Rule, Role] = {"max_regression": "baseline", "max_degradation": "untransformed"}
_SEVERITY: list[ResultStatus] = ["pass", "excused", "too_few", "undefined", "fail"]
_MOST_RESAMPLED_VALUES = 2_000_000
_MOST_RESAMPLED_SLICES = 200
_NOISE = "within sampling noise; `evidence: significant` would excuse it"


class _Decision(NamedTuple):
    """One limit's outcome. The last two fields are for a limit against a reference."""

    status: ResultStatus
    rule: Rule
    room: float | None = None
    note: str | None = None
    reference: float | None = None
    difference: Difference | None = None


def past(value: float | None, limit: float, sign: int = 1) -> bool:
    """Allows for rounding, since `100 * 0.29 < 29` in floating point. A missing bound is past any limit."""
    return value is None or sign * (value - limit) > 1e-9 * abs(limit) + 1e-15


def judge(table: ScoreTable, limits: Sequence[Limit], evidence: Evidence) -> list[Result]:
    """One result for each of the table's metrics that has a limit, on the whole set and on each slice with scores."""
    partitions = table.population.partitions
    slice_count = sum(1 for partition in partitions[1:] for _ in partition.split(table.row))
    results = []
    for name, metric in table.metrics.items():
        if not (own_limits := [limit for limit in limits if limit.metric.name == name]):
            continue
        whole = table.by_row(metric)
        rules = {limit.rule for limit in own_limits} & REFERENCE_ROLES.keys()
        references = {rule: table.by_row(metric, REFERENCE_ROLES[rule]) for rule in rules}
        with guarded(f"the metric {name}", ours=is_built_in(metric)):
            for partition in partitions:
                for code, chosen in partition.split(whole.rows):
                    complete = code not in partition.stopped_early
                    judged = _SliceJudge(metric, evidence, partition.names[code], slice_count, complete)
                    theirs = {rule: _part(sample, chosen) for rule, sample in references.items()}
                    result = judged.result(_part(whole, chosen), own_limits, theirs)
                    if result.rows or result.slice is None:
                        results.append(result)
    return results


def judge_count(limit: Limit, value: int, rows: int) -> Result:
    """For a value that is exact and has no scores behind it, such as the number of counterexamples."""
    sign = 1 if limit.rule == "max" else -1
    status: ResultStatus = "fail" if past(value, limit.value, sign) else "pass"
    return Result(
        metric=limit.metric.name,
        rows=rows,
        value=value,
        max=limit.value if sign > 0 else None,
        min=limit.value if sign < 0 else None,
        status=status if rows else "undefined",
        rule=limit.rule,
        room=sign * (limit.value - value),
        note=None if rows else "no row could be judged",
    )


def _part(sample: Sample, chosen: Array) -> Sample:
    """The whole is not copied: a score may be a thousand probabilities."""
    return sample if len(chosen) == len(sample.rows) else sample.take(chosen)


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


@dataclass(frozen=True)
class _SliceJudge:
    """Judges one metric on one slice, or on the whole set."""

    metric: Metric
    evidence: Evidence
    slice: str | None
    slice_count: int
    complete: bool

    @property
    def corrected_alpha(self) -> float:
        """Bonferroni's correction for the number of slices."""
        return ALPHA if self.slice is None else ALPHA / self.slice_count

    def _value(self, sample: Sample) -> float | None:
        return _finite(self.metric.reduce(sample)) if len(sample.rows) else None

    def _gets_bounds(self, sample: Sample) -> bool:
        """Resampling that would be slow is skipped, unless the verdict depends on it."""
        cheap = sample.scores.size <= max(_MOST_RESAMPLED_VALUES, 2 * len(sample.scores))
        if self.slice is not None and self.slice_count > _MOST_RESAMPLED_SLICES and self.metric.over_draws == "pool":
            cheap = False
        return self.metric.has_bounds and self.complete and (cheap or self.evidence != "observed")

    def result(self, scores: Sample, limits: list[Limit], references: Mapping[Rule, Sample]) -> Result:
        metric, sample = self.metric, counted(scores)
        value, stated = self._value(sample), {limit.rule: limit.value for limit in limits}
        result = Result(
            metric=metric.name,
            judged_class=metric.kind.unless_from_labels(metric.judged_class, None),
            slice=self.slice,
            rows=sample.row_count,
            value=value,
            max=stated.get("max"),
            min=stated.get("min"),
            max_regression=stated.get("max_regression"),
            max_degradation=stated.get("max_degradation"),
            complete=self.complete,
            percent=metric.unit in ("share", "ratio"),
        )
        if value is None:
            result.status, result.rule = "undefined", limits[0].rule
            result.note = "it needs rows of more than one class" if len(sample.rows) else "no row could be judged"
            return result

        @cache
        def bounds(alpha: float) -> Bounds:
            return Bounds(*map(_finite, metric.bounds(sample, alpha))) if self._gets_bounds(sample) else Bounds()

        decisions = [
            self._against_reference(limit, scores, references[limit.rule])
            if limit.rule in references
            else self._against_limit(limit, value, sample, bounds)
            for limit in limits
        ]
        for decision in decisions:
            if decision.rule == "max_regression":
                result.baseline, result.regression = decision.reference, decision.difference
            elif decision.rule == "max_degradation":
                result.untransformed, result.degradation = decision.reference, decision.difference
        worst = max(decisions, key=lambda decision: (_SEVERITY.index(decision.status), -(decision.room or 0)))
        others = [each.rule for each in decisions if each.status == "fail" and each is not worst]
        result.status, result.rule, result.room = worst.status, worst.rule, worst.room
        result.note = f"also past its {others[0]} of {stated[others[0]]:g}" if others else worst.note
        result.lower, result.upper = bounds(ALPHA)
        result.count = float(sample.scores.sum()) if isinstance(metric, Rate) and sample.weights is None else None
        result.extras = {name: float(extra) for name, extra in metric.extras(sample).items() if math.isfinite(extra)}
        return result

    def _against_limit(
        self, limit: Limit, value: float, sample: Sample, bounds: Callable[[float], Bounds]
    ) -> _Decision:
        sign = 1 if limit.rule == "max" else -1
        far, near = (1, 0) if sign > 0 else (0, 1)
        decision = _Decision("pass", limit.rule, sign * (limit.value - value))
        if past(value, limit.value, sign):
            if self.slice is None or self._surely_past(bounds(self.corrected_alpha)[near], limit.value, sign):
                return decision._replace(status="fail")
            return self._within_noise(decision)
        unsure = self.complete and past(bounds(ALPHA)[far], limit.value, sign)
        if unsure and self.evidence == "proven":
            way_out = "No number of rows proves this limit" if limit.value in self.metric.span else "Use more rows"
            return decision._replace(status="fail", note=f"not proven: its bound is past the limit. {way_out}")
        if isinstance(self.metric, Rate) and sign > 0 and 0 < sample.row_count * limit.value < 1 - 1e-9:
            needed = math.ceil(1 / limit.value - 1e-9)
            note = f"too few rows for this limit, which takes {plural(needed, 'row')}. Add rows, or set the limit to 0"
            return decision._replace(status="too_few", note=note)
        if unsure and bounds(ALPHA)[far] is not None and limit.value not in self.metric.span:
            return decision._replace(note="its bound is past the limit")
        return decision

    def _surely_past(self, bound: float | None, limit: float, sign: int) -> bool:
        """Under `evidence: significant`, a slice too small to have a bound is within noise."""
        if bound is None:
            return not (self.metric.has_bounds and self.complete and self.evidence == "significant")
        return past(bound, limit, sign)

    def _within_noise(self, decision: _Decision) -> _Decision:
        if self.evidence == "significant":
            return decision._replace(status="excused", note="past the limit, but within sampling noise")
        return decision._replace(status="fail", note=_NOISE if self.evidence == "observed" else None)

    def _against_reference(self, limit: Limit, ours: Sample, theirs: Sample) -> _Decision:
        if not self.metric.ragged:
            # A recorded baseline holds float32, and the same model must come out no worse than its own record.
            ours = ours.with_scores(ours.scores.astype(theirs.scores.dtype).astype(float))
            theirs = theirs.with_scores(theirs.scores.astype(float))
        value, reference = self._value(counted(ours)), self._value(counted(theirs))
        if value is None or reference is None:
            return _Decision("undefined", limit.rule, note=f"the {REFERENCE_ROLES[limit.rule]} has no value here")
        both = is_counted(ours.scores) & is_counted(theirs.scores)
        sample = ours.take(both)

        def bounds(alpha: float) -> Bounds:
            if not (both.any() and self._gets_bounds(sample)):
                return Bounds()
            return Bounds(*map(_finite, self.metric.difference_bounds(sample, theirs.scores[both], alpha)))

        worse_by = self.metric.worse_by(value, reference)
        if abs(worse_by) <= 1e-6 * abs(reference) and not isinstance(self.metric, Rate):
            worse_by = 0.0
        lower, upper = bounds(ALPHA)
        difference = Difference(worse_by=worse_by, lower=lower, upper=upper)
        decision = _Decision("pass", limit.rule, limit.value - worse_by, None, reference, difference)
        if past(worse_by, limit.value):
            significant = self._surely_past(bounds(self.corrected_alpha).lower, 0, 1)
            return decision._replace(status="fail") if significant else self._within_noise(decision)
        if self.evidence == "proven" and past(upper, limit.value):
            return decision._replace(status="fail", note="not proven: its bound is past the margin. Use more rows")
        return decision


def reasons_to_fail(check: Check, tally: Tally) -> list[str]:
    """Faults that fail a check whatever its limits, since its numbers would pass for no good reason."""
    if check.chain and tally.rows_read and not tally.any_output:
        return ["Every output is empty, so there was nothing to compare. Check the model's input and its threshold."]
    if check.role == "signal" and not tally.any_moved:
        return ["The signal moved the output on no row: the model ignores it, or the edit never reaches the model."]
    return []
