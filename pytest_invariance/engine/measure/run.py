"""Scores the rows of a check into a `ScoreTable`."""

from __future__ import annotations

from dataclasses import replace

from pytest_invariance._support.lazy import Array, np
from pytest_invariance._support.wording import plural
from pytest_invariance.engine.measure.baseline import NO_BASELINE, Baseline
from pytest_invariance.engine.measure.plan import Plan
from pytest_invariance.engine.measure.scoring import OutputPair, Scorer, scores_of
from pytest_invariance.engine.measure.table import Details, Role, ScoreTable, Tally
from pytest_invariance.errors import InvarianceError

_MOST_KEPT_BYTES = 256
"""Outputs up to this size a row are kept for the examples. Larger ones are predicted again for those few rows."""


def measure(scorer: Scorer, rows: Array, baseline: Baseline = NO_BASELINE) -> ScoreTable:
    """Edits each row once for each draw, and scores the model and the baseline on that same edit."""
    plan = scorer.plan
    tables, truncated = [], 0
    for batch in plan.batches(rows, scorer.device, scorer.predictor.profile.chunk_rows):
        for draw in range(plan.check.spec.draws):
            edit = plan.edit(batch, draw)
            effective, cut_off = scorer.effective_rows(edit)
            truncated += cut_off
            if len(effective):
                tables.append(_table_of(scorer, scorer.run(edit.take(effective)), draw, baseline))
    return ScoreTable.concat([ScoreTable.empty(plan.population, scorer.metrics, Tally(len(rows), truncated)), *tables])


def _table_of(scorer: Scorer, pair: OutputPair, draw: int, baseline: Baseline) -> ScoreTable:
    metrics, rows = scorer.metrics, pair.edit.before.rows
    degraded = [limit.metric.name for limit in scorer.check.limits if limit.rule == "max_degradation"]
    by_role: dict[Role, dict[str, Array]] = {
        "model": {name: scores_of(metric, pair.after) for name, metric in metrics.items()},
        "untransformed": {name: scores_of(metrics[name], pair.before) for name in degraded},
        "baseline": baseline.scores(pair, draw),
    }
    scores = {(role, name): values for role, own in by_role.items() for name, values in own.items()}
    draws = np.full(len(rows), draw, np.int16)
    table = ScoreTable(scorer.plan.population, metrics, rows, draws, scores, _details_of(pair), pair.tally)
    return table if np.all(np.diff(rows) > 0) else table.take(np.argsort(rows))


def _details_of(pair: OutputPair) -> Details:
    before, after, kind = pair.before, pair.after, pair.after.kind
    comparison, labelled, decides = after.given_comparison, after.given_labels is not None, "classes" in kind.traits
    small = all(seen.outputs.dtype != object and seen.outputs[0].nbytes <= _MOST_KEPT_BYTES for seen in (before, after))
    details = Details(
        decided=after.decisions if decides else None,
        label=after.labels if decides and labelled else None,
        clean=before.outputs if small else None,
        observed=after.outputs if small else None,
    )
    if comparison is None:
        return replace(details, severity=kind.margin(after.outputs))
    flipped = None if comparison.flipped is None else comparison.flipped > 0
    expected = None
    if decides and flipped is not None and comparison.expected is not None:
        expected = np.where(flipped, kind.decide(comparison.expected), after.decisions)
    return replace(
        details,
        severity=comparison.change,
        violated=comparison.violated > 0,
        wrong_way=None if comparison.wrong_way is None else comparison.wrong_way > 0,
        flipped=flipped,
        expected=expected,
        newly_wrong=before.hits & ~after.hits if labelled and "hits" in kind.traits else None,
    )


def nothing_scored(plan: Plan, tally: Tally) -> InvarianceError:
    if tally.truncated:
        return InvarianceError(
            f"the model's truncation cut off every change that {plan.chain} made, so nothing was checked. "
            "Edit the start of the text, or keep to shorter rows with `where`."
        )
    return InvarianceError(
        f"{plan.chain} changed none of the {plural(len(plan.rows), 'row')} of {plan.data.name}, so nothing was "
        "checked. Compare its parameters with the values in the data."
    )
