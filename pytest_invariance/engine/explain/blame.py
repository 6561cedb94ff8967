"""Which rows are at fault for a broken limit, and what they have in common."""

from __future__ import annotations

from collections import Counter
from typing import Any

from pytest_invariance._support.lazy import Array, np
from pytest_invariance._support.redaction import is_redacting
from pytest_invariance.engine.explain.weak_slices import weak_slices
from pytest_invariance.engine.judge.limits import REFERENCES, sample_of
from pytest_invariance.engine.measure.scoring import Scorer
from pytest_invariance.engine.measure.table import ScoreTable, is_counted, reduce_draws
from pytest_invariance.expectations.base import Same
from pytest_invariance.metrics.base import Mean, Rate
from pytest_invariance.results.verdict import Move, Result, RowShift
from pytest_invariance.stats.sample import distinct_count

_MOST_EXAMPLES = 25
_MOST_MOVES = 12
_WORST_BINS = 3


def explain_failure(scorer: Scorer, table: ScoreTable, broken: Result) -> tuple[dict[str, Any], ScoreTable]:
    """The fields of a verdict that explain a broken limit, and the entries at fault, worst first."""
    metric, entries = scorer.metrics[broken.metric], _within(scorer, table, broken.slice)
    blame = _blame_of(scorer, entries, broken)
    worst = _worst_entries(entries, blame, metric.over_draws)
    rows, row_blame = reduce_draws(entries["row"], blame, "max")
    judged, same = ~np.isnan(row_blame), isinstance(scorer.check.expectation, Same)
    fields: dict[str, Any] = {
        "rows_at_fault": len(worst),
        "moves": _moves_of(scorer, entries, broken),
        "moves_from": "label" if "labels" in metric.needs else None if same else "expected",
        "weak_slices": weak_slices(scorer.plan.data, rows[judged], row_blame[judged] > 1e-12),
    }
    if diagram := metric.reliability(sample_of(*entries.by_row(metric), None)):
        worst_bins = sorted(diagram, key=lambda bin_: -bin_.rows * abs(bin_.confidence - bin_.accuracy))
        fields |= {"worst_bins": worst_bins[:_WORST_BINS], "moves": [], "weak_slices": []}
    if "newly wrong" in entries:
        fields["newly_wrong"] = distinct_count(entries["row"][entries["newly wrong"]])
    if broken.rule == "max_regression":
        fields["shift"] = _shift_of(entries, blame, metric.name)
    elif "baseline" in metric.needs:
        own, theirs = entries["model", metric.name], entries["baseline", metric.name]
        net = metric.against_baseline(own, theirs) - metric.against_baseline(theirs, own)
        fields["shift"] = _shift_of(entries, net, metric.name) if np.any(net > 0) else None
    return fields, entries.take(worst[:_MOST_EXAMPLES])


def _within(scorer: Scorer, table: ScoreTable, slice_name: str | None) -> ScoreTable:
    for partition in scorer.plan.partitions[1:]:
        if slice_name in partition.names:
            chosen = np.flatnonzero(partition.codes[table["row"]] == partition.names.index(slice_name))
            if len(chosen):
                return table.take(chosen)
    return table


def _blame_of(scorer: Scorer, table: ScoreTable, result: Result) -> Array:
    """How much each entry is at fault for a broken result. NaN where it was not counted."""
    metric = scorer.metrics[result.metric]
    scores = table.scores(metric)
    if result.rule in REFERENCES:
        theirs = table.scores(metric, REFERENCES[result.rule][0])
        blame = metric.blame(scores.astype(theirs.dtype)) - metric.blame(theirs)
        if isinstance(metric, Mean) and not isinstance(metric, Rate):  # or every row would be broken or mended
            blame = np.where(np.abs(blame) > getattr(result, str(result.rule)), blame, 0)
    else:
        sign = 1 if result.rule == "max" else -1
        blame = metric.excess(scores, getattr(result, str(result.rule)), sign)
    return np.where(is_counted(scores), blame, np.nan)


def _worst_entries(table: ScoreTable, blame: Array, how: str) -> Array:
    """For each row at fault, worst first, the entry of its worst draw."""
    rows, severity = table["row"], np.nan_to_num(table["severity"])
    by_row = np.lexsort((-severity, -np.nan_to_num(blame, nan=-np.inf), rows))
    worst = by_row[np.flatnonzero(np.diff(rows[by_row], prepend=-1))]
    _, row_blame = reduce_draws(rows, blame, "max" if how == "max" else "mean")
    order = np.lexsort((-severity[worst], -np.nan_to_num(row_blame, nan=-np.inf)))
    return np.asarray(worst[order][blame[worst[order]] > 1e-12])


def _shift_of(table: ScoreTable, blame: Array, metric: str) -> RowShift:
    broken, mended = (table["row"][_worst_entries(table, sign * blame, "mean")] for sign in (1, -1))
    return RowShift(
        metric=metric,
        broken=len(broken),
        mended=len(mended),
        broken_rows=broken[:_MOST_EXAMPLES].tolist(),
        mended_rows=mended[:_MOST_EXAMPLES].tolist(),
    )


def _moves_of(scorer: Scorer, table: ScoreTable, result: Result) -> list[Move]:
    """From the label where the broken metric is about labels, and otherwise from the expected decision."""
    source = "label" if "labels" in scorer.metrics[result.metric].needs else "expected"
    if source not in table or "baseline" in scorer.metrics[result.metric].needs:
        return []
    entries = np.column_stack([table["row"], table[source], table["decided"]])
    pairs = Counter(map(tuple, np.unique(entries[entries[:, 1] != entries[:, 2]], axis=0)[:, 1:].tolist()))
    classes = scorer.kind.classes
    if is_redacting() and not scorer.kind.options.classes:
        classes = [f"#{index + 1}" for index in range(len(classes))]
    return [Move(source=classes[a], target=classes[b], rows=rows) for (a, b), rows in pairs.most_common(_MOST_MOVES)]
