"""The engine's one entry point: any item of a contract, to a verdict. It returns errors, and raises none."""

from __future__ import annotations

import time
from typing import Any

from pytest_invariance._support.usercode import guarded
from pytest_invariance.contract.contract import Check, Control, Item
from pytest_invariance.engine.check import run_check
from pytest_invariance.engine.controls import run_control
from pytest_invariance.engine.lineage.run import run_lineage
from pytest_invariance.engine.measure.plan import Plan
from pytest_invariance.engine.measure.scoring import Scorer
from pytest_invariance.engine.session import ContractSession
from pytest_invariance.errors import InvarianceError
from pytest_invariance.results.verdict import Verdict


def stated_fields(item: Item) -> dict[str, Any]:
    """The fields of a verdict that the contract alone gives."""
    fields: dict[str, Any] = {"id": item.name, "place": item.place and str(item.place)}
    if isinstance(item, Control):
        demand = f"must be refused with: {item.error}" if item.error else f"must be caught by: {', '.join(item.fails)}"
        return fields | {"why": item.why, "claim": [f"control: {item.built_in or item.model.name}", demand]}
    if isinstance(item, Check):
        spec = item.spec
        fields |= {
            "why": spec.why,
            "approved_by": ", ".join(spec.approved_by or []) or None,
            "known_failure": spec.known_failure,
        }
        return fields | {"claim": item.claim, "variant": item.variant, "evidence": item.evidence}
    return fields


def run(session: ContractSession, item: Item, *, debug: bool = False) -> Verdict:
    """With `debug`, an error that has a cause is raised, for its whole traceback."""
    start = time.perf_counter()
    with session.open():
        try:
            with guarded("the check"):
                verdict = _excused(_measured(session, item), item, recording=session.options.record)
        except InvarianceError as error:
            if debug and error.__cause__:
                raise
            own_place = error.place in (None, item.place)
            verdict = Verdict(id=item.name, status="error", error=error.message if own_place else str(error))
        provenance = session.provenance()
    return verdict.model_copy(
        update={**stated_fields(item), "provenance": provenance, "seconds": time.perf_counter() - start}
    )


def _measured(session: ContractSession, item: Item) -> Verdict:
    if isinstance(item, Check):
        return run_check(Scorer(Plan(session, item), session.predictor(session.tested, item)))
    return run_control(session, item) if isinstance(item, Control) else run_lineage(session, item)


def _excused(verdict: Verdict, item: Item, *, recording: bool) -> Verdict:
    """`known_failure` is strict, and excuses only what the model did wrong."""
    if not isinstance(item, Check) or item.spec.known_failure is None:
        return verdict
    if verdict.status == "pass" and recording and item.compared_metrics:
        return verdict
    if verdict.status == "pass":
        reason = "This check is marked `known_failure`, and now passes. Remove that key, so that it gates the build."
        return verdict.model_copy(update={"status": "fail", "reasons": [reason]})
    unmeasured = any(result.breaks_check and result.status != "fail" for result in verdict.results)
    return verdict if unmeasured else verdict.model_copy(update={"status": "known_failure"})
