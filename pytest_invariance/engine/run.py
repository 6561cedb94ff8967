"""The engine's entry point: any item of a contract, to a verdict. Errors are returned as verdicts, not raised."""

from __future__ import annotations

import time

from pytest_invariance._support.usercode import guarded
from pytest_invariance.contract.contract import Check, Control, Item
from pytest_invariance.engine.check import ItemRun, run_check
from pytest_invariance.engine.controls import run_control
from pytest_invariance.engine.lineage.run import run_lineage
from pytest_invariance.engine.session import ContractSession
from pytest_invariance.errors import InvarianceError
from pytest_invariance.results.verdict import Verdict


def run_item(session: ContractSession, item: Item, *, debug: bool = False) -> ItemRun:
    """With `debug`, an error that has a cause is raised, for its whole traceback."""
    start = time.perf_counter()
    with session.open():
        try:
            with guarded("the check", ours=True):
                verdict, recording = _dispatch(session, item)
        except InvarianceError as error:
            if debug and error.__cause__:
                raise
            message = error.message if error.place in (None, item.place) else str(error)
            verdict, recording = Verdict(id=item.name, status="error", error=message), None
        verdict.provenance = session.provenance()
    verdict.seconds = time.perf_counter() - start
    return ItemRun(with_declarations(verdict, item), recording)


def _dispatch(session: ContractSession, item: Item) -> ItemRun:
    if not isinstance(item, Check):
        return ItemRun(run_control(session, item) if isinstance(item, Control) else run_lineage(session, item))
    run = run_check(session, item)
    return run if item.spec.known_failure is None else run._replace(verdict=_as_known_failure(run))


def _as_known_failure(run: ItemRun) -> Verdict:
    """`known_failure` is strict, and excuses only what the model did wrong."""
    verdict = run.verdict.model_copy()
    if verdict.status != "pass":
        if not any(result.breaks_check and result.status != "fail" for result in verdict.results):
            verdict.status = "known_failure"
    elif not run.recording:  # against itself, any model passes
        verdict.status = "fail"
        verdict.reasons = [
            "This check is marked `known_failure`, and now passes. Remove that key, so that it gates the build."
        ]
    return verdict


def with_declarations(verdict: Verdict, item: Item) -> Verdict:
    """The verdict, with the fields that the contract alone gives."""
    verdict = verdict.model_copy()
    verdict.place = str(item.place) if item.place else None
    if isinstance(item, Control):
        demand = f"must be refused with: {item.error}" if item.error else f"must be caught by: {', '.join(item.fails)}"
        verdict.why, verdict.claim = item.why, [f"control: {item.built_in or item.model.name}", demand]
    elif isinstance(item, Check):
        verdict.why, verdict.claim = item.spec.why, item.claim
        verdict.approved_by = ", ".join(item.spec.approved_by or []) or None
        verdict.known_failure, verdict.variant, verdict.evidence = item.spec.known_failure, item.variant, item.evidence
    return verdict
