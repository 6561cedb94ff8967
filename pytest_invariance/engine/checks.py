"""One check, from its rows to its verdict: sweep, judge, search, explain."""

from __future__ import annotations

from typing import Any

from pytest_invariance.columns import distinct_count
from pytest_invariance.engine.baseline import baseline_for, compared_metrics, record_key, record_of
from pytest_invariance.engine.examples import (
    MOST_EXAMPLES,
    blame_of,
    examples_of,
    moves_of,
    shift_of,
    within,
    worst_entries,
)
from pytest_invariance.engine.experiment import Experiment
from pytest_invariance.engine.judge import Stop, judge, sample_of
from pytest_invariance.engine.ledger import Ledger, combined
from pytest_invariance.engine.remarks import notes_on, nothing_counted, reasons_to_fail
from pytest_invariance.engine.search.hunt import hunt
from pytest_invariance.engine.stopping import Stopper, bets_of
from pytest_invariance.engine.sweep import Sweep
from pytest_invariance.engine.weak_slices import weak_slices
from pytest_invariance.fields import File
from pytest_invariance.lazy import np
from pytest_invariance.results.verdict import Result, Verdict

_UNMOVED_EXAMPLES = 3
_WORST_BINS = 3


def run_check(experiment: Experiment, *, tested: bool = True) -> Verdict:
    """A control's model is not the `tested` one: it needs no examples, and is never recorded."""
    plan, check = experiment.plan, experiment.check
    baseline_scores, baseline = baseline_for(experiment)
    sweep = Sweep(experiment, baseline_scores)
    only_searched = any("search" in step.needs for step in plan.chain.steps)
    results = [] if only_searched else _measure(sweep)
    ledger = sweep.ledger
    broken = _first_broken(results)
    fields, worst = _explained(experiment, ledger, broken) if broken and tested else ({}, Ledger())
    found = hunt(sweep, broken, worst, tested=tested)
    results += found.results
    reasons = reasons_to_fail(sweep, moved=sweep.moved or found.moved)
    if reasons and tested and not len(worst):
        worst = ledger.take(np.arange(min(len(ledger), _UNMOVED_EXAMPLES)))
    if tested and len(ledger):
        _record(experiment, ledger)
    examples = examples_of(experiment, worst, baseline, broken.slice if broken else None) if len(worst) else []
    return Verdict(
        id=check.name,
        status="fail" if reasons or any(result.breaks_check for result in results) else "pass",
        caught=bool(reasons) or any(result.status == "fail" and (result.room or 0) < 0 for result in results),
        rows=len(plan.rows),
        rows_read=int(sweep.read.sum()),
        rows_changed=distinct_count(ledger["row"]) if plan.chain.edits_rows and len(ledger) else None,
        results=results,
        reasons=reasons,
        notes=[*notes_on(sweep), *found.notes],
        examples=examples,
        counterexample=found.counterexample,
        reliability=_reliability(experiment, ledger),
        **fields,
    )


def _measure(sweep: Sweep) -> list[Result]:
    experiment, plan = sweep.experiment, sweep.plan
    bets = None if plan.bench.settings.record else bets_of(experiment)
    if bets:
        order = plan.bench.order()
        order = order[plan.partitions[0].codes[order] == 0]
        stopper = Stopper(order, plan.partitions, bets)
        for rows in stopper:
            part = sweep.score(rows)
            stopper.update(part, may_stop=not reasons_to_fail(sweep, moved=sweep.moved))
        if stopper.cutoffs:
            positions = np.zeros(len(plan.data), np.intp)
            positions[order] = np.arange(len(order))
            results = judge(experiment, sweep.ledger, Stop(positions, stopper.cutoffs))
            if not any(result.breaks_check for result in results):
                return results
    if len(unread := plan.rows[~sweep.read[plan.rows]]):
        sweep.score(unread)
    if not len(sweep.ledger):
        raise nothing_counted(sweep)
    return judge(experiment, sweep.ledger, Stop())


def _first_broken(results: list[Result]) -> Result | None:
    """The first metric that is past a limit: on the whole set, or else on its worst slice."""
    failed = [result for result in results if result.status == "fail"]
    own = [result for result in failed if result.metric == failed[0].metric]
    return min(own, key=lambda result: (result.slice is not None, result.room or 0), default=None)


def _explained(experiment: Experiment, ledger: Ledger, broken: Result) -> tuple[dict[str, Any], Ledger]:
    metric, entries = experiment.metrics[broken.metric], within(experiment, ledger, broken.slice)
    blame = blame_of(experiment, entries, broken)
    worst = worst_entries(entries, blame, metric.over_draws)
    rows, row_blame = combined(entries["row"], blame, "max")
    judged = ~np.isnan(row_blame)
    fields: dict[str, Any] = {
        "rows_at_fault": len(worst),
        "moves": moves_of(experiment, entries, broken),
        "weak_slices": weak_slices(experiment.plan.data, rows[judged], row_blame[judged] > 1e-12),
    }
    if diagram := metric.reliability(sample_of(*entries.by_row(metric), None)):
        worst_bins = sorted(diagram, key=lambda bin_: -bin_.rows * abs(bin_.confidence - bin_.accuracy))
        fields |= {"worst_bins": worst_bins[:_WORST_BINS], "moves": [], "weak_slices": []}
    if "newly wrong" in entries:
        fields["newly_wrong"] = distinct_count(entries["row"][entries["newly wrong"]])
    if broken.rule == "max_regression":
        fields["shift"] = shift_of(entries, blame, metric.name)
    elif "baseline" in metric.needs:
        own, theirs = entries["model", metric.name], entries["baseline", metric.name]
        net = metric.against_baseline(own, theirs) - metric.against_baseline(theirs, own)
        fields["shift"] = shift_of(entries, net, metric.name) if np.any(net > 0) else None
    return fields, entries.take(worst[:MOST_EXAMPLES])


def _reliability(experiment: Experiment, ledger: Ledger) -> list[Any]:
    diagrams = (metric.reliability(sample_of(*ledger.by_row(metric), None)) for metric in experiment.metrics.values())
    return next(filter(None, diagrams), [])


def _record(experiment: Experiment, ledger: Ledger) -> None:
    bench = experiment.plan.bench
    file = bench.contract.baseline
    if bench.settings.record and isinstance(file, File) and compared_metrics(experiment):
        bench.records[record_key(bench.contract.path, file.path, experiment.check.name)] = record_of(experiment, ledger)
