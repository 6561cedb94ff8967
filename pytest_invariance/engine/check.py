"""One check, from its rows to its verdict: sweep, judge, search, explain."""

from __future__ import annotations

from typing import Any

from pytest_invariance._support.lazy import np
from pytest_invariance.engine.explain.blame import explain_failure
from pytest_invariance.engine.explain.examples import examples_of
from pytest_invariance.engine.judge.early_stop import Stopper, bets_of
from pytest_invariance.engine.judge.guards import notes_on, nothing_counted, reasons_to_fail
from pytest_invariance.engine.judge.limits import Stop, judge, sample_of
from pytest_invariance.engine.measure.baseline import baseline_for
from pytest_invariance.engine.measure.recording import record_scores
from pytest_invariance.engine.measure.run import Sweep
from pytest_invariance.engine.measure.scoring import Scorer
from pytest_invariance.engine.measure.table import ScoreTable
from pytest_invariance.engine.search.run import hunt
from pytest_invariance.results.verdict import Result, Verdict, first_to_explain
from pytest_invariance.stats.sample import distinct_count

_UNMOVED_EXAMPLES = 3


def run_check(scorer: Scorer, *, tested: bool = True) -> Verdict:
    """A control's model is not the `tested` one: it needs no examples, and is never recorded."""
    plan, check = scorer.plan, scorer.check
    baseline_scores, baseline = baseline_for(scorer)
    sweep = Sweep(scorer, baseline_scores)
    results = [] if plan.chain.only_searched else _measure(sweep)
    table = sweep.table
    broken = first_to_explain([result for result in results if result.status == "fail"])
    fields, worst = explain_failure(scorer, table, broken) if broken and tested else ({}, ScoreTable())
    found = hunt(sweep, broken, worst, tested=tested)
    results += found.results
    reasons = reasons_to_fail(sweep, moved=sweep.moved or found.moved)
    if reasons and tested and not len(worst):
        worst = table.take(np.arange(min(len(table), _UNMOVED_EXAMPLES)))
    recorded = record_scores(scorer, table, results) if tested and len(table) else []
    examples = examples_of(scorer, worst, baseline, broken.slice if broken else None) if len(worst) else []
    return Verdict(
        id=check.name,
        status="fail" if reasons or any(result.breaks_check for result in results) else "pass",
        caught=bool(reasons) or any(result.status == "fail" and (result.room or 0) < 0 for result in results),
        rows=len(plan.rows),
        rows_read=int(sweep.read.sum()),
        rows_changed=distinct_count(table["row"]) if plan.chain.edits_rows and len(table) else None,
        results=results,
        reasons=reasons,
        notes=[*notes_on(sweep), *found.notes, *recorded],
        examples=examples,
        counterexample=found.counterexample,
        reliability=_reliability(scorer, table),
        **fields,
    )


def _measure(sweep: Sweep) -> list[Result]:
    scorer, plan = sweep.scorer, sweep.plan
    bets = None if plan.session.options.record else bets_of(scorer)
    if bets:
        order = plan.session.order()
        order = order[plan.partitions[0].codes[order] == 0]
        stopper = Stopper(order, plan.partitions, bets)
        for rows in stopper:
            part = sweep.score(rows)
            stopper.update(part, may_stop=not reasons_to_fail(sweep, moved=sweep.moved))
        if stopper.cutoffs:
            positions = np.zeros(len(plan.data), np.intp)
            positions[order] = np.arange(len(order))
            results = judge(scorer, sweep.table, Stop(positions, stopper.cutoffs))
            if not any(result.breaks_check for result in results):
                return results
    if len(unread := plan.rows[~sweep.read[plan.rows]]):
        sweep.score(unread)
    if not len(sweep.table):
        raise nothing_counted(sweep)
    return judge(scorer, sweep.table, Stop())


def _reliability(scorer: Scorer, table: ScoreTable) -> list[Any]:
    diagrams = (metric.reliability(sample_of(*table.by_row(metric), None)) for metric in scorer.metrics.values())
    return next(filter(None, diagrams), [])
