"""From scores to results: a value past its limit fails, on the whole set or on any slice."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_invariance._support.lazy import Array, np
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
_FEWEST_UNITS = 10
"""Fewer groups than this do not show how groups vary, and fewer rows could show no regression at all."""
_FEWEST_TO_PROVE = 50
"""Where scores have no largest value, the bounds of fewer units miss a heavy tail too often."""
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
    """One result for each of the table's metrics that has a limit, on the whole set and on each slice."""
    partitions = table.population.partitions
    tested = {id(each): int(np.count_nonzero(each.counts(table.row))) for each in partitions[1:]}
    slice_count, slicings = sum(tested.values()), max(sum(map(bool, tested.values())), 1)
    changed_rows = table.row[np.flatnonzero(np.diff(table.row, prepend=-1))]
    results = []
    for name, metric in table.metrics.items():
        if not (own_limits := [limit for limit in limits if limit.metric.name == name]):
            continue
        whole = table.by_row(metric)
        rules = {limit.rule for limit in own_limits} & REFERENCE_ROLES.keys()
        references = {rule: table.by_row(metric, REFERENCE_ROLES[rule]) for rule in rules}
        with guarded(f"the metric {name}", ours=is_built_in(metric)):
            for partition in partitions:
                members, changed = dict(partition.split(whole.rows)), partition.counts(changed_rows)
                covered = partition.counts()
                # Bonferroni's correction, shared among the slicings first: a fine one must not dull a coarse one.
                alpha = ALPHA / slicings / max(tested[id(partition)], 1) if id(partition) in tested else ALPHA
                for code in np.flatnonzero(covered).tolist():
                    chosen, complete = members.get(code, whole.rows[:0]), code not in partition.stopped_early
                    rows = int(covered[code]), int(changed[code])
                    judged = _SliceJudge(metric, evidence, partition.names[code], slice_count, alpha, complete, *rows)
                    theirs = {rule: _part(sample, chosen) for rule, sample in references.items()}
                    results.append(judged.result(_part(whole, chosen), own_limits, theirs))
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
        known=limit.known_to_fail and status == "fail" and rows > 0,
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
    corrected_alpha: float
    complete: bool
    covered_rows: int
    changed_rows: int

    def _value(self, sample: Sample) -> float | None:
        return _finite(self.metric.reduce(sample)) if len(sample.rows) else self.metric.value_of_no_rows

    def _bounds(self, sample: Sample, alpha: float, reference: Array | None = None) -> Bounds:
        """Of the value, or of how much worse it is than that of the `reference` scores."""
        metric = self.metric
        if not (metric.has_bounds and self.complete and len(sample.rows) and sample.effective_size):
            return Bounds()
        found = (
            metric.bounds(sample, alpha) if reference is None else metric.difference_bounds(sample, reference, alpha)
        )
        return Bounds(*map(_finite, found))

    def _reported_bounds(self, sample: Sample, reference: Array | None = None) -> Bounds:
        """Resampling that would be slow is skipped, unless the verdict depends on it."""
        slow = sample.scores.size > max(_MOST_RESAMPLED_VALUES, 2 * len(sample.scores)) or (
            self.slice is not None and self.slice_count > _MOST_RESAMPLED_SLICES and self.metric.over_draws == "pool"
        )
        return Bounds() if slow and self.evidence != "proven" else self._bounds(sample, ALPHA, reference)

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
            result.status, result.rule = "undefined" if self.changed_rows else "too_few", limits[0].rule
            unjudged = "no row could be judged" if self.changed_rows else "the transform changed no row here"
            result.note = "it needs rows of more than one class" if len(sample.rows) else unjudged
            return result

        bounds = self._reported_bounds(sample)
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
        known = {
            each.rule
            for each, limit in zip(decisions, limits, strict=True)
            if limit.known_to_fail and each.status == "fail"
        }
        fatal = ("fail",) if self.slice else ("fail", "too_few", "undefined")
        unexcused = [each for each in decisions if each.status in fatal and each.rule not in known]
        worst = max(unexcused or decisions, key=lambda each: (_SEVERITY.index(each.status), -(each.room or 0)))
        others = [each.rule for each in decisions if each.status == "fail" and each is not worst]
        result.status, result.rule, result.room, result.known = (
            worst.status,
            worst.rule,
            worst.room,
            worst.rule in known,
        )
        result.note = f"also past its {others[0]} of {stated[others[0]]:g}" if others else worst.note
        result.lower, result.upper = bounds
        if len(sample.rows):
            result.count = float(sample.scores.sum()) if isinstance(metric, Rate) and sample.weights is None else None
            result.extras = {name: float(each) for name, each in metric.extras(sample).items() if math.isfinite(each)}
        return result

    def _against_limit(self, limit: Limit, value: float, sample: Sample, bounds: Bounds) -> _Decision:
        sign = 1 if limit.rule == "max" else -1
        far, near = (1, 0) if sign > 0 else (0, 1)
        decision = _Decision("pass", limit.rule, sign * (limit.value - value))
        if past(value, limit.value, sign):
            if self.slice is None:
                return decision._replace(status="fail")
            bound = self._bounds(_for_an_excuse(sample), self.corrected_alpha)[near] if len(sample.rows) else value
            return self._past_its_limit(decision, sample, bound, past(bound, limit.value, sign))
        if self.evidence == "proven" and (doubt := self._doubt(bounds[far], limit.value, sign, sample)):
            return decision._replace(status="fail", note=doubt)
        if note := self._too_few(self.metric.denominator(sample), limit):
            return decision._replace(status="too_few", note=note)
        if bounds[far] is not None and past(bounds[far], limit.value, sign) and limit.value not in self.metric.span:
            return decision._replace(note="its bound is past the limit")
        return decision

    def _past_its_limit(self, decision: _Decision, sample: Sample, bound: float | None, surely: bool) -> _Decision:
        """Only a bound can excuse a value."""
        if bound is None and self.metric.has_bounds and self.complete and self.evidence == "significant":
            return decision._replace(status="fail", note="too few rows to tell this from sampling noise")
        if surely:
            by_rows = self.evidence == "significant" and _for_an_excuse(sample) is not sample
            return decision._replace(
                status="fail", note="too few groups to excuse it, so its rows were counted" if by_rows else None
            )
        if self.evidence == "significant":
            return decision._replace(status="excused", note="past the limit, but within sampling noise")
        return decision._replace(status="fail", note=_NOISE if self.evidence == "observed" else None)

    def _doubt(
        self, bound: float | None, limit: float, sign: int, sample: Sample, *, margin: bool = False
    ) -> str | None:
        """Why a bound does not prove a limit that the value keeps."""
        low, high = self.metric.span
        at_the_end = not (margin or low < limit < high) and limit == (low if sign > 0 else high)
        if at_the_end or (margin and bound == limit == 0):
            return "not proven: no number of rows proves this limit"
        if past(bound, limit, sign):
            return f"not proven: its bound is past the {'margin' if margin else 'limit'}. Use more rows"
        unlimited = math.isinf(high - low if margin else high if sign > 0 else low)
        if unlimited and not getattr(self.metric, "bounded", False) and sample.effective_size < _FEWEST_TO_PROVE:
            return f"not proven: a heavy tail could hide from fewer than {_FEWEST_TO_PROVE} independent rows"
        return None

    def _too_few(self, rows: int, limit: Limit) -> str | None:
        """A share of `rows` moves in steps of one row. A limit that allows nothing is resolved by any."""
        is_share = self.metric.unit == "share"
        allowed = 1 - limit.value if is_share and limit.rule == "min" else limit.value
        if not is_share:
            needs_sample = allowed and ("labels" in self.metric.needs or limit.rule in REFERENCE_ROLES)
            if needs_sample and self.changed_rows < min(_FEWEST_UNITS, self.covered_rows / 2):
                return f"the transform changed too few rows for this limit, which takes {_FEWEST_UNITS}. Add rows"
            return None
        if allowed <= 0 or min(rows, self.changed_rows) * allowed >= 1 - 1e-9:
            return None
        needed = plural(math.ceil(1 / allowed - 1e-9), "row")
        which = " that it changes" if self.changed_rows < rows else " of its class" if rows < self.changed_rows else ""
        strictest = "100%" if limit.rule == "min" else "0"
        return f"too few rows for this limit, which takes {needed}{which}. Add rows, or set it to {strictest}"

    def _is_blow_up(self, worse_by: float, reference: Sample) -> bool:
        """A few huge errors look like noise to a paired test. They go far beyond the reference's own noise."""
        lower, upper = self._bounds(reference, self.corrected_alpha) if self.metric.unit != "share" else Bounds()
        return lower is not None and upper is not None and worse_by > 2 * (upper - lower)

    def _against_reference(self, limit: Limit, ours: Sample, theirs: Sample) -> _Decision:
        if not self.metric.ragged:
            # A recorded baseline holds float32, and the same model must come out no worse than its own record.
            ours = ours.with_scores(ours.scores.astype(theirs.scores.dtype).astype(float))
            theirs = theirs.with_scores(theirs.scores.astype(float))
        both = is_counted(ours.scores) & is_counted(theirs.scores)
        sample, scores = ours.take(both), theirs.scores[both]
        compared = (sample, theirs.take(both)) if self.metric.covers_unchanged_rows else map(counted, (ours, theirs))
        value, reference = map(self._value, compared)
        if value is None or reference is None:
            return _Decision("undefined", limit.rule, note=f"the {REFERENCE_ROLES[limit.rule]} has no value here")
        worse_by = self.metric.worse_by(value, reference)
        if abs(worse_by) <= 1e-6 * abs(reference) and not isinstance(self.metric, Rate):
            worse_by = 0.0
        lower, upper = self._reported_bounds(sample, scores)
        difference = Difference(worse_by=worse_by, lower=lower, upper=upper)
        decision = _Decision("pass", limit.rule, limit.value - worse_by, None, reference, difference)
        too_few = self._too_few(sample.row_count, limit)
        if past(worse_by, limit.value):
            may_be_noise = self.slice is not None or not (too_few or self.changed_rows < _FEWEST_UNITS)
            bound = self._bounds(_for_an_excuse(sample), self.corrected_alpha, scores).lower if may_be_noise else None
            surely = past(bound, 0) or self._is_blow_up(worse_by, theirs.take(both))
            return self._past_its_limit(decision, sample, bound, surely)
        if self.evidence == "proven" and (doubt := self._doubt(upper, limit.value, 1, sample, margin=True)):
            return decision._replace(status="fail", note=doubt)
        return decision._replace(status="too_few", note=too_few) if too_few else decision


def _for_an_excuse(sample: Sample) -> Sample:
    """A few groups have bounds so wide that they would excuse anything, so the claim is then about their rows."""
    return (
        sample.ungrouped() if sample.population.groups is not None and sample.effective_size < _FEWEST_UNITS else sample
    )


def reasons_to_fail(check: Check, tally: Tally) -> list[str]:
    """Faults that fail a check whatever its limits, since its numbers would pass for no good reason."""
    compares = check.chain or any("live baseline" in metric.needs for metric in check.metrics.values())
    if compares and tally.rows_read and not tally.any_output:
        return ["Every output is empty, so there was nothing to compare. Check the model's input and its threshold."]
    if check.role == "signal" and not tally.any_moved:
        return ["The signal moved the output on no row: the model ignores it, or the edit never reaches the model."]
    return []
