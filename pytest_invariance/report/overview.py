"""What every report says of a whole run, and in which order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from pytest_invariance._support.wording import listed, plural
from pytest_invariance.results.report import Report, contract_of, name_of_check
from pytest_invariance.results.verdict import Result, Status, Verdict

Tone = Literal["bad", "warn", "good"]


class Mark(NamedTuple):
    text: str
    tone: Tone


STATUSES: dict[Status, Mark] = {
    "fail": Mark("fail", "bad"),
    "error": Mark("error", "bad"),
    "known_failure": Mark("known", "warn"),
    "skipped": Mark("skipped", "warn"),
    "pass": Mark("pass", "good"),
}
"""Worst first."""
_COUNTED: dict[Status, str] = {
    "fail": "failed",
    "error": "could not be measured",
    "known_failure": "failed as known",
    "skipped": "skipped",
    "pass": "passed",
}
_UNJUDGED = {
    "too_few": "with too few rows for the limit",
    "excused": "excused as sampling noise",
    "undefined": "undefined",
}


def outcome(report: Report) -> Mark:
    """Only a whole run that measured something is good."""
    total = plural(len(report.checks), "check")
    passed = sum(check.status == "pass" for check in report.checks)
    if failed := sum(check.fails_build for check in report.checks):
        return Mark(f"{failed:,} of {total} failed", "bad")
    if report.failed or report.checked_nothing:
        return Mark("The run failed" if report.failed else "Nothing was checked", "bad")
    if report.partial:
        return Mark(f"A partial run: {plural(passed, 'check')} passed", "warn")
    if passed < len(report.checks):
        return Mark(f"{passed:,} of {total} passed", "good" if passed else "warn")
    return Mark(f"All {total} passed" if passed > 1 else f"{total} passed", "good")


def tally(report: Report) -> list[Mark]:
    counts = Counter(check.status for check in report.checks)
    marks = [Mark(f"{counts[key]:,} {words}", STATUSES[key].tone) for key, words in _COUNTED.items() if counts[key]]
    return [*marks, Mark(f"{len(report.not_run):,} did not run", "warn")] if report.not_run else marks


def cautions(report: Report) -> Iterator[Mark]:
    """What a reader must know before trusting the figures."""
    yield from (Mark(problem, "bad") for problem in report.problems)
    if report.not_run:
        names = listed(report.not_run)
        yield Mark(f"This run is partial. {plural(len(report.not_run), 'check')} did not run: {names}", "warn")
    if report.interrupted:
        yield Mark("pytest stopped before the end, so this report may lack checks.", "warn")
    yield from (Mark(note, "warn") for note in report.notes)
    if report.redacted:
        yield Mark("Redacted: rows are given by number, never by content.", "warn")


def unjudged(verdict: Verdict) -> Iterator[str]:
    """What a passing check saw and did not fail for."""
    for status, words in _UNJUDGED.items():
        if names := dict.fromkeys(result.slice for result in verdict.results if result.status == status):
            yield f"{plural(len(names), 'slice')} {words}: {listed(names, most=4)}"
    if found := verdict.counterexample:
        yield f"Search found a violation, which no limit forbids: row {found.row}, {found.transform}"


def naming(report: Report) -> Callable[[str], str]:
    """From a check's id to what a report calls it: the contract is left out where there is only one."""
    several = len({contract_of(check.id) for check in report.checks}) > 1
    return str if several else name_of_check


def severity(verdict: Verdict) -> int:
    return -list(STATUSES).index(verdict.status)


def worst_first(verdicts: Iterable[Verdict]) -> list[Verdict]:
    return sorted(verdicts, key=severity, reverse=True)


def by_metric(verdict: Verdict) -> dict[str, list[Result]]:
    """The whole set, then the slices from the one furthest past its limit."""
    groups: dict[str, list[Result]] = {}
    for result in verdict.results:
        groups.setdefault(result.metric, []).append(result)
    for results in groups.values():
        results.sort(key=lambda r: (r.slice is not None, r.status != "fail", r.room is None, r.room or 0))
    return groups


def tested(report: Report) -> dict[str, dict[str, list[str]]]:
    """By contract, the values that its checks give for each field of their provenance."""
    contracts: dict[str, dict[str, list[str]]] = {}
    for check in report.checks:
        for field, value in check.provenance or ():
            if value is not None:
                values = contracts.setdefault(contract_of(check.id), {}).setdefault(field, [])
                if str(value) not in values:
                    values.append(str(value))
    return contracts
