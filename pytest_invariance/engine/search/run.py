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
from pytest_invariance.engine.measure.table import Ledger
from pytest_invariance.engine.search.criterion import Grade, breach_of, searched_breach
from pytest_invariance.engine.search.evaluate import Outcome, Trials
from pytest_invariance.engine.search.finding import Finding, confirmed, counterexample_of
from pytest_invariance.engine.search.rows import RowOrder
from pytest_invariance.engine.search.saved import Memory, pin_lines, pinned_cases
from pytest_invariance.engine.search.shrink import Shrinker
from pytest_invariance.engine.search.space import Case
from pytest_invariance.errors import InvarianceError
from pytest_invariance.results.verdict import Counterexample, Result
from pytest_invariance.schema.parameters import Range

_MOST_CANDIDATES = 4
_MOST_LEADS = 8
_PINNED, _REMEMBERED, _SWEPT = "pinned in the contract", "replayed from an earlier run", "shrunk from a drawn case"


@dataclass(frozen=True)
class Hunt:
    counterexample: Counterexample | None = None
    results: list[Result] = field(default_factory=list)
    """Those of the metrics that need "search"."""
    notes: list[str] = field(default_factory=list)
    moved: bool = False
    """Whether any case moved the output."""


def hunt(sweep: Sweep, broken: Result | None, worst: Ledger, *, tested: bool) -> Hunt:
    """`worst` holds the entries at fault for `broken`, worst first. A chain that is only searched was not swept."""
    spec = sweep.plan.check.spec.search
    if spec is None:
        return Hunt(_worst_row_shrunk(sweep, broken, worst) if broken and len(worst) else None)

    from pytest_invariance.engine.search.hypothesis_runs import isolated  # Hypothesis is slow to import

    memory = sweep.plan.bench.settings.memory
    with isolated(memory and memory / "hypothesis"):
        return _Search(sweep, spec, tested).hunt()


def _worst_row_shrunk(sweep: Sweep, broken: Result, worst: Ledger) -> Counterexample | None:
    plan = sweep.plan
    has_range = any(isinstance(value, Range) for step in plan.chain.steps for value in step.parameters().values())
    if not (has_range and (breach := breach_of(sweep.experiment, broken))):
        return None
    trials = Trials(sweep.experiment, breach)
    with suppress(InvarianceError):  # the verdict stands, and an error on the way to an illustration must not hide it
        (start,) = trials.run(_cases_of(trials, worst.take(np.arange(1))))
        if start.breaks and (finding := confirmed(trials, Shrinker(trials, thorough=False).shrunk(start))):
            return counterexample_of(trials, finding, "shrunk from the worst row")
    return None


def _cases_of(trials: Trials, entries: Ledger) -> list[Case]:
    drawn = zip(entries["row"].tolist(), entries["draw"].tolist(), strict=True) if len(entries) else ()
    return [trials.space.as_drawn(row, trials.plan.key(draw)) for row, draw in drawn]


class _Search:
    def __init__(self, sweep: Sweep, spec: SearchSpec, tested: bool) -> None:
        from pytest_invariance.engine.search.propose import ParameterSearcher
        from pytest_invariance.engine.search.strategy import StrategySearcher

        self.sweep, self.plan, self.spec, self.tested = sweep, sweep.plan, spec, tested
        self.trials = Trials(sweep.experiment, searched_breach(sweep.experiment))
        space, bench = self.trials.space, self.plan.bench
        self.memory = Memory(self.plan, space, bench.settings.memory if tested else None)
        rng = np.random.default_rng(key_of(bench.seed, self.plan.check.family, "search"))
        searcher = StrategySearcher if space.strategies else ParameterSearcher
        self.searcher = searcher(self.trials, spec, RowOrder(self.trials, sweep.ledger, rng), rng)

    def hunt(self) -> Hunt:
        pinned = self.searcher.run(pinned_cases(self.plan, self.trials.space, self.spec))
        counterexample = self._counterexample(pinned)
        rows = self._rows_judged()
        results = list(self._results(int(counterexample is not None), rows))
        notes = [
            f"The case pinned for row {outcome.case.row} changes nothing that can be judged. Mend it, or remove it."
            for outcome in pinned
            if outcome.grade == Grade.NO_EVIDENCE
        ]
        if counterexample and not results:
            notes.append("The search found a counterexample. To fail on it, add `max: {counterexamples: 0}`.")
        return Hunt(counterexample, results, notes, self.trials.moved)

    def _counterexample(self, pinned: list[Outcome]) -> Counterexample | None:
        unconfirmed: list[int] = []
        for origin, outcomes in itertools.chain([(_PINNED, pinned)], self._attempts()):
            breaking = sorted((outcome for outcome in outcomes if outcome.breaks), key=lambda outcome: -outcome.grade)
            for start in breaking[:_MOST_CANDIDATES]:
                roam = origin not in (_PINNED, _REMEMBERED)
                trail = self.searcher.shrunk(start, roam=roam) if self.tested else [start]
                if finding := confirmed(self.trials, trail):
                    return self._reported(finding, origin)
                unconfirmed.append(start.case.row)
        if rows := sorted({*unconfirmed, *(case.row for case in _cases_of(self.trials, self._faults()))}):
            raise InvarianceError(
                f"{self.sweep.experiment.subject.name} broke the check on {named_rows(rows)} of {self.plan.data.name}, "
                "and not when the same case was run again. Make the model and the transform repeatable; "
                "for a model that is random on purpose, raise `samples` or set a `tolerance` above its noise."
            )
        return None

    def _attempts(self) -> Iterator[tuple[str, list[Outcome]]]:
        """Lazy, so that nothing more is tried once a counterexample stands."""
        yield _REMEMBERED, self.searcher.run(self.memory.cases())
        yield _SWEPT, self.searcher.run(_cases_of(self.trials, self._faults()))
        yield _SWEPT, self.searcher.run(_cases_of(self.trials, self._leads()))
        found = self.searcher.search()
        yield f"found after {plural(self.trials.sent, 'case')}", found

    def _faults(self) -> Ledger:
        """The most promising of the sweep's entries that broke the check."""
        ledger = self.sweep.ledger
        if not len(ledger):
            return ledger
        grades = self.trials.breach.grades_in(ledger)
        entries = np.flatnonzero(grades >= Grade.BREAKS)
        order = np.lexsort((self.searcher.rows.ranks(ledger["row"][entries]), -grades[entries]))
        return ledger.take(entries[order[:_MOST_CANDIDATES]])

    def _leads(self) -> Ledger:
        """The sweep's largest changes, for the search to follow up."""
        ledger = self.sweep.ledger
        return ledger.take(np.argsort(-ledger["severity"], kind="stable")[:_MOST_LEADS]) if len(ledger) else ledger

    def _reported(self, finding: Finding, origin: str) -> Counterexample:
        self.memory.add([finding.within_claim, finding.first])
        pin = None
        if self.tested and origin != _PINNED:
            remark = "  # the whole chain, before shrinking" if finding.case.dropped else ""
            pin = pin_lines(self.trials.space, self.spec, finding.within_claim) + remark
        return counterexample_of(self.trials, finding, origin, pin)

    def _rows_judged(self) -> int:
        """Where there was no sweep, the search's counts stand in for its own, and its guards judge them."""
        sweep, trials = self.sweep, self.trials
        if len(sweep.ledger):
            judged = sweep.ledger["row"][~np.isnan(sweep.ledger["severity"])]
            return len(np.union1d(judged, list(trials.judged)))
        sweep.read[list(trials.tried)] = True
        sweep.cut_off, sweep.found_something = trials.cut_off, trials.found_something
        if not trials.sent:
            raise nothing_counted(sweep)
        return len(trials.judged)

    def _results(self, value: int, rows: int) -> Iterator[Result]:
        for rule, metric, limit, _ in self.plan.check.limits:
            if "search" in metric.needs:
                sign = 1 if rule == "max" else -1
                result = Result(metric=metric.name, rows=rows, value=value, rule=rule, room=sign * (limit - value))
                status = "fail" if past(value, limit, sign) else "pass"
                ruling = {"status": status} if rows else {"status": "undefined", "note": "no row could be judged"}
                yield result.model_copy(update={rule: limit, **ruling})
