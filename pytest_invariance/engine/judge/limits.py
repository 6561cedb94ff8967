"""From scores to results: a value past its limit fails, on the whole set or on any slice."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from pytest_invariance._support.lazy import Array
from pytest_invariance._support.redaction import is_redacting
from pytest_invariance._support.usercode import guarded
from pytest_invariance._support.wording import plural
from pytest_invariance.contract.contract import Limit
from pytest_invariance.engine.measure.scoring import Scorer
from pytest_invariance.engine.measure.table import ScoreTable, Source, is_counted
from pytest_invariance.metrics.base import Metric, Rate
from pytest_invariance.results.verdict import Difference, Result, ResultStatus, Rule
from pytest_invariance.stats.intervals import Bounds
from pytest_invariance.stats.sample import Sample

ALPHA = 0.05
REFERENCES: dict[Rule, tuple[Source, str]] = {
    "max_regression": ("baseline", "regression"),
    "max_degradation": ("untransformed", "degradation"),
}
_SEVERITY: list[ResultStatus] = ["pass", "excused", "too_few", "undefined", "fail"]
_MOST_RESAMPLED_VALUES = 2_000_000
_MOST_RESAMPLED_SLICES = 200
_NOISE = "within sampling noise; `evidence: significant` would excuse it"


class Ruling(NamedTuple):
    status: ResultStatus
    rule: Rule
    room: float | None = None
    note: str | None = None


def past(value: float | None, limit: float, sign: int = 1) -> bool:
    """With slack: `100 * 0.29 < 29` in floating point. No bound at all is past any limit."""
    return value is None or sign * (value - limit) > 1e-9 * abs(limit) + 1e-15


@dataclass(frozen=True)
class Stop:
    """Where each slice was cut short."""

    positions: Array | None = None
    """Each row's place in the order of reading."""
    cutoffs: Mapping[tuple[int, int], int] = field(default_factory=dict)


def judge(scorer: Scorer, table: ScoreTable, stop: Stop) -> list[Result]:
    plan = scorer.plan
    slices = sum(1 for partition in plan.partitions[1:] for _ in partition.split(table["row"]))
    results = []
    # A model that is being recorded is its own baseline, so there is nothing to prove.
    recording = plan.session.options.record and plan.check.compared_metrics and plan.check.evidence == "proven"
    evidence = "observed" if recording else plan.check.evidence
    for name, metric in scorer.metrics.items():
        limits = [limit for limit in plan.check.limits if limit.metric.name == name]
        rows, scores = table.by_row(metric)
        references = {
            limit.rule: table.by_row(metric, REFERENCES[limit.rule][0])[1]
            for limit in limits
            if limit.rule in REFERENCES
        }
        with guarded(f"the metric {name}"):
            for slice_name, chosen, complete in _slices(scorer, rows, stop):
                own = {rule: _part(values, chosen) for rule, values in references.items()}
                case = _Case(metric, evidence, slice_name, slices, plan.groups, complete)
                result = case.result(rows[chosen], _part(scores, chosen), limits, own)
                if result.rows or slice_name is None:
                    results.append(result)
    return results


def _part(scores: Array, chosen: Array) -> Array:
    """No copy of the whole: a score may be a thousand probabilities."""
    return scores if len(chosen) == len(scores) else scores[chosen]


def _slices(scorer: Scorer, rows: Array, stop: Stop) -> Iterator[tuple[str | None, Array, bool]]:
    for index, partition in enumerate(scorer.plan.partitions):
        for code, chosen in partition.split(rows):
            cutoff = stop.cutoffs.get((index, code))
            if cutoff is not None and stop.positions is not None:
                # Later rows were read for other slices' sake, so they are no fair sample of this one.
                chosen = chosen[stop.positions[rows[chosen]] < cutoff]
            yield partition.names[code], chosen, cutoff is None


def sample_of(rows: Array, scores: Array, groups: Array | None, counted: Array | None = None) -> Sample:
    counted = is_counted(scores) if counted is None else counted
    rows, scores = (rows, scores) if counted.all() else (rows[counted], scores[counted])
    return Sample(scores, rows, rows if groups is None else groups[rows])


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


@dataclass(frozen=True)
class _Case:
    """One metric on one slice."""

    metric: Metric
    evidence: str
    slice: str | None
    slices: int
    groups: Array | None
    complete: bool

    @property
    def strict_alpha(self) -> float:
        return ALPHA if self.slice is None else ALPHA / self.slices

    def _value(self, sample: Sample) -> float | None:
        return _finite(self.metric.reduce(sample.scores)) if len(sample.rows) else None

    def _affordable(self, sample: Sample) -> bool:
        cheap = sample.scores.size <= _MOST_RESAMPLED_VALUES or sample.scores[0].size <= 2
        if self.slice is not None and self.slices > _MOST_RESAMPLED_SLICES and self.metric.over_draws == "pool":
            cheap = False
        return self.metric.has_bounds and self.complete and (cheap or self.evidence != "observed")

    def result(self, rows: Array, scores: Array, limits: list[Limit], references: dict[Rule, Array]) -> Result:
        metric, sample = self.metric, sample_of(rows, scores, self.groups)
        value = self._value(sample)
        percent = metric.unit in ("share", "ratio")
        fields: dict[str, Any] = {limit.rule: limit.value for limit in limits}
        fields |= {"metric": metric.name, "slice": self.slice, "rows": sample.row_count, "complete": self.complete}
        if not is_redacting() or metric.kind.options.classes:
            fields["judged_class"] = metric.judged_class
        if value is None:
            why = "it needs rows of more than one class" if len(sample.rows) else "no row could be judged"
            return Result(**fields, value=None, status="undefined", rule=limits[0].rule, note=why, percent=percent)

        @cache
        def bounds(alpha: float) -> Bounds:
            return Bounds(*map(_finite, metric.bounds(sample, alpha))) if self._affordable(sample) else Bounds()

        rulings = []
        for limit in limits:
            if limit.rule in references:
                ruling, more = self._against_reference(limit, rows, scores, references[limit.rule])
                fields |= more
            else:
                ruling = self._against_limit(limit, value, sample, bounds)
            rulings.append(ruling)
        worst = max(rulings, key=lambda ruling: (_SEVERITY.index(ruling.status), -(ruling.room or 0)))
        if others := [each.rule for each in rulings if each.status == "fail" and each is not worst]:
            worst = worst._replace(note=f"also past its {others[0]} of {fields[others[0]]:g}")
        count = float(sample.scores.sum()) if isinstance(metric, Rate) else None
        fields |= {**bounds(ALPHA)._asdict(), **worst._asdict()}
        return Result(**fields, value=value, percent=percent, count=count, extras=metric.extras(sample))

    def _against_limit(self, limit: Limit, value: float, sample: Sample, bounds: Any) -> Ruling:
        sign = 1 if limit.rule == "max" else -1
        far, near = (1, 0) if sign > 0 else (0, 1)
        ruling = Ruling("pass", limit.rule, sign * (limit.value - value))
        if past(value, limit.value, sign):
            if self.slice is None or self._surely_past(bounds(self.strict_alpha)[near], limit.value, sign):
                return ruling._replace(status="fail")
            return self._within_noise(ruling)
        unsure = self.complete and past(bounds(ALPHA)[far], limit.value, sign)
        if unsure and self.evidence == "proven":
            way_out = "No number of rows proves this limit" if limit.value in self.metric.span else "Use more rows"
            return ruling._replace(status="fail", note=f"not proven: its bound is past the limit. {way_out}")
        if isinstance(self.metric, Rate) and sign > 0 and 0 < sample.row_count * limit.value < 1 - 1e-9:
            needed = math.ceil(1 / limit.value - 1e-9)
            note = f"too few rows for this limit, which takes {plural(needed, 'row')}. Add rows, or set the limit to 0"
            return ruling._replace(status="too_few", note=note)
        if unsure and bounds(ALPHA)[far] is not None and limit.value not in self.metric.span:
            return ruling._replace(note="its bound is past the limit")
        return ruling

    def _surely_past(self, bound: float | None, limit: float, sign: int) -> bool:
        """Where bounds decide, a slice too small to have one is all noise."""
        if bound is None:
            return not (self.metric.has_bounds and self.complete and self.evidence == "significant")
        return past(bound, limit, sign)

    def _within_noise(self, ruling: Ruling) -> Ruling:
        if self.evidence == "significant":
            return ruling._replace(status="excused", note="past the limit, but within sampling noise")
        return ruling._replace(status="fail", note=_NOISE if self.evidence == "observed" else None)

    def _against_reference(
        self, limit: Limit, rows: Array, scores: Array, theirs: Array
    ) -> tuple[Ruling, dict[str, Any]]:
        source, field_name = REFERENCES[limit.rule]
        # A recorded baseline holds float32, and the same model must come out no worse than its own record.
        scores, theirs = scores.astype(theirs.dtype).astype(float), theirs.astype(float)
        value, reference = (self._value(sample_of(rows, each, None)) for each in (scores, theirs))
        if value is None or reference is None:
            return Ruling("undefined", limit.rule, note=f"the {source} has no value here"), {}
        both = is_counted(scores) & is_counted(theirs)
        sample = sample_of(rows, scores, self.groups, both)

        def bounds(alpha: float) -> Bounds:
            if not (both.any() and self._affordable(sample)):
                return Bounds()
            return Bounds(*map(_finite, self.metric.difference_bounds(sample, theirs[both], alpha)))

        worse_by = self.metric.worse_by(value, reference)
        if abs(worse_by) <= 1e-6 * abs(reference) and not isinstance(self.metric, Rate):
            worse_by = 0.0
        difference = Difference(worse_by=worse_by, **bounds(ALPHA)._asdict())
        ruling = Ruling("pass", limit.rule, limit.value - worse_by)
        if past(worse_by, limit.value):
            ruling = (
                ruling._replace(status="fail")
                if self._surely_past(bounds(self.strict_alpha).lower, 0, 1)
                else self._within_noise(ruling)
            )
        elif self.evidence == "proven" and past(difference.upper, limit.value):
            ruling = ruling._replace(status="fail", note="not proven: its bound is past the margin. Use more rows")
        return ruling, {source: reference, field_name: difference}
