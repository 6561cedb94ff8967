"""What follows a sweep: the check's search, or else the shrinking of a failure's worst row."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from pytest_invariance._support.lazy import np
from pytest_invariance._support.seeding import key_of
from pytest_invariance._support.wording import named_rows, plural
from pytest_invariance.contract.spec import SearchSpec
from pytest_invariance.engine.judge.guards import nothing_counted
from pytest_invariance.engine.judge.limits import past
from pytest_invariance.engine.measure.run import Sweep
from pytest_invariance.engine.measure.table import ScoreTable
from pytest_invariance.engine.search.criterion import Grade, criterion_for_limit, criterion_for_search
from pytest_invariance.engine.search.evaluate import Evaluation, Evaluator
from pytest_invariance.engine.search.finding import ConfirmedCase, confirmed, counterexample_of
from pytest_invariance.engine.search.rows import RowOrder
from pytest_invariance.engine.search.saved import ReplayCache, pin_lines, pinned_cases
from pytest_invariance.engine.search.shrink import Shrinker
from pytest_invariance.engine.search.space import Case
from pytest_invariance.errors import InvarianceError
from pytest_invariance.results.verdict import Counterexample, Result
from pytest_invariance.schema.parameters import Range

_MOST_CANDIDATES = 4
_MOST_LEADS = 8
_PINNED, _REMEMBERED, _SWEPT = "pinned in the contract", "replayed from an earlier run", "shrunk from a drawn case"


@dataclass(frozen=True)
class SearchResult:
    counterexample: Counterexample | None = None
    results: list[Result] = field(default_factory=list)
    """Those of the metrics that need "search"."""
    notes: list[str] = field(default_factory=list)
    moved: bool = False
    """Whether any case moved the output."""


def hunt(sweep: Sweep, broken: Result | None, worst: ScoreTable, *, tested: bool) -> SearchResult:
    """`worst` holds the entries at fault for `broken`, worst first. A chain that is only searched was not swept."""
    spec = sweep.plan.check.spec.search
    if spec is None:
        return SearchResult(_worst_row_shrunk(sweep, broken, worst) if broken and len(worst) else None)

    from pytest_invariance.engine.search.hypothesis_runs import isolated  # Hypothesis is slow to import

    memory = sweep.plan.session.options.memory
    with isolated(memory and memory / "hypothesis"):
        return _Search(sweep, spec, tested).hunt()


def _worst_row_shrunk(sweep: Sweep, broken: Result, worst: ScoreTable) -> Counterexample | None:
    plan = sweep.plan
    has_range = any(isinstance(value, Range) for step in plan.chain.steps for value in step.parameters().values())
    if not (has_range and (criterion := criterion_for_limit(sweep.scorer, broken))):
        return None
    evaluator = Evaluator(sweep.scorer, criterion)
    with suppress(InvarianceError):  # the verdict stands, and an error on the way to an illustration must not hide it
        (start,) = evaluator.run(_cases_of(evaluator, worst.take(np.arange(1))))
        if start.breaks and (finding := confirmed(evaluator, Shrinker(evaluator, thorough=False).shrunk(start))):
            return counterexample_of(evaluator, finding, "shrunk from the worst row")
    return None


def _cases_of(evaluator: Evaluator, entries: ScoreTable) -> list[Case]:
    drawn = zip(entries["row"].tolist(), entries["draw"].tolist(), strict=True) if len(entries) else ()
    return [evaluator.space.as_drawn(row, evaluator.plan.key(draw)) for row, draw in drawn]


class _Search:
    def __init__(self, sweep: Sweep, spec: SearchSpec, tested: bool) -> None:
        from pytest_invariance.engine.search.propose import ParameterSearcher
        from pytest_invariance.engine.search.strategy import StrategySearcher

        self.sweep, self.plan, self.spec, self.tested = sweep, sweep.plan, spec, tested
        self.evaluator = Evaluator(sweep.scorer, criterion_for_search(sweep.scorer))
        space, session = self.evaluator.space, self.plan.session
        self.memory = ReplayCache(self.plan, space, session.options.memory if tested else None)
        rng = np.random.default_rng(key_of(session.seed, self.plan.check.family, "search"))
        searcher = StrategySearcher if space.strategies else ParameterSearcher
        self.searcher = searcher(self.evaluator, spec, RowOrder(self.evaluator, sweep.table, rng), rng)

    def hunt(self) -> SearchResult:
        pinned = self.searcher.run(pinned_cases(self.plan, self.evaluator.space, self.spec))
        counterexample = self._counterexample(pinned)
        rows = self._rows_judged()
        results = list(self._results(int(counterexample is not None), rows))
        notes = [
            f"The case pinned for row {evaluation.case.row} changes nothing that can be judged. Mend it, or remove it."
            for evaluation in pinned
            if evaluation.grade == Grade.NO_EVIDENCE
        ]
        if counterexample and not results:
            notes.append("The search found a counterexample. To fail on it, add `max: {counterexamples: 0}`.")
        return SearchResult(counterexample, results, notes, self.evaluator.moved)

    def _counterexample(self, pinned: list[Evaluation]) -> Counterexample | None:
        unconfirmed: list[int] = []
        for origin, evaluations in itertools.chain([(_PINNED, pinned)], self._attempts()):
            breaking = sorted(
                (evaluation for evaluation in evaluations if evaluation.breaks),
                key=lambda evaluation: -evaluation.grade,
            )
            for start in breaking[:_MOST_CANDIDATES]:
                roam = origin not in (_PINNED, _REMEMBERED)
                trail = self.searcher.shrunk(start, roam=roam) if self.tested else [start]
                if finding := confirmed(self.evaluator, trail):
                    return self._reported(finding, origin)
                unconfirmed.append(start.case.row)
        if rows := sorted({*unconfirmed, *(case.row for case in _cases_of(self.evaluator, self._faults()))}):
            raise InvarianceError(
                f"{self.sweep.scorer.predictor.name} broke the check on {named_rows(rows)} of {self.plan.data.name}, "
                "and not when the same case was run again. Make the model and the transform repeatable; "
                "for a model that is random on purpose, raise `samples` or set a `tolerance` above its noise."
            )
        return None

    def _attempts(self) -> Iterator[tuple[str, list[Evaluation]]]:
        """Lazy, so that nothing more is tried once a counterexample stands."""
        yield _REMEMBERED, self.searcher.run(self.memory.cases())
        yield _SWEPT, self.searcher.run(_cases_of(self.evaluator, self._faults()))
        yield _SWEPT, self.searcher.run(_cases_of(self.evaluator, self._leads()))
        found = self.searcher.search()
        yield f"found after {plural(self.evaluator.sent, 'case')}", found

    def _faults(self) -> ScoreTable:
        """The most promising of the sweep's entries that broke the check."""
        table = self.sweep.table
        if not len(table):
            return table
        grades = self.evaluator.criterion.grades_in(table)
        entries = np.flatnonzero(grades >= Grade.BREAKS)
        order = np.lexsort((self.searcher.rows.ranks(table["row"][entries]), -grades[entries]))
        return table.take(entries[order[:_MOST_CANDIDATES]])

    def _leads(self) -> ScoreTable:
        """The sweep's largest changes, for the search to follow up."""
        table = self.sweep.table
        return table.take(np.argsort(-table["severity"], kind="stable")[:_MOST_LEADS]) if len(table) else table

    def _reported(self, finding: ConfirmedCase, origin: str) -> Counterexample:
        self.memory.add([finding.within_claim, finding.first])
        pin = None
        if self.tested and origin != _PINNED:
            remark = "  # the whole chain, before shrinking" if finding.case.dropped else ""
            pin = pin_lines(self.evaluator.space, self.spec, finding.within_claim) + remark
        return counterexample_of(self.evaluator, finding, origin, pin)

    def _rows_judged(self) -> int:
        """Where there was no sweep, the search's counts stand in for its own, and its guards judge them."""
        sweep, evaluator = self.sweep, self.evaluator
        if len(sweep.table):
            judged = sweep.table["row"][~np.isnan(sweep.table["severity"])]
            return len(np.union1d(judged, list(evaluator.judged)))
        sweep.read[list(evaluator.tried)] = True
        sweep.cut_off, sweep.found_something = evaluator.cut_off, evaluator.found_something
        if not evaluator.sent:
            raise nothing_counted(sweep)
        return len(evaluator.judged)

    def _results(self, value: int, rows: int) -> Iterator[Result]:
        for rule, metric, limit, _ in self.plan.check.limits:
            if "search" in metric.needs:
                sign = 1 if rule == "max" else -1
                result = Result(metric=metric.name, rows=rows, value=value, rule=rule, room=sign * (limit - value))
                status = "fail" if past(value, limit, sign) else "pass"
                ruling = {"status": status} if rows else {"status": "undefined", "note": "no row could be judged"}
                yield result.model_copy(update={rule: limit, **ruling})
