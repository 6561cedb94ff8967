"""The engine's one entry point: any item of a contract, to a verdict. It returns errors, and raises none."""

from __future__ import annotations

import time
from typing import Any

from pytest_invariance._support.usercode import guarded
from pytest_invariance.contract.contract import Check, Claim, Control
from pytest_invariance.engine.check import run_check
from pytest_invariance.engine.controls import run_control
from pytest_invariance.engine.lineage.run import run_lineage
from pytest_invariance.engine.measure.plan import Plan
from pytest_invariance.engine.measure.scoring import Experiment
from pytest_invariance.engine.session import Bench
from pytest_invariance.errors import InvarianceError
from pytest_invariance.results.verdict import Verdict


def stated_fields(claim: Claim) -> dict[str, Any]:
    """The fields of a verdict that the contract alone gives."""
    fields: dict[str, Any] = {"id": claim.name, "place": claim.place and str(claim.place)}
    if isinstance(claim, Control):
        demand = (
            f"must be refused with: {claim.error}" if claim.error else f"must be caught by: {', '.join(claim.fails)}"
        )
        return fields | {"why": claim.why, "claim": [f"control: {claim.built_in or claim.model.name}", demand]}
    if isinstance(claim, Check):
        spec = claim.spec
        fields |= {
            "why": spec.why,
            "approved_by": ", ".join(spec.approved_by or []) or None,
            "known_failure": spec.known_failure,
        }
        return fields | {"claim": claim.claim, "variant": claim.variant, "evidence": claim.evidence}
    return fields


def run(bench: Bench, claim: Claim, *, debug: bool = False) -> Verdict:
    """With `debug`, an error that has a cause is raised, for its whole traceback."""
    start = time.perf_counter()
    with bench.open():
        try:
            with guarded("the check"):
                verdict = _excused(_measured(bench, claim), claim, recording=bench.settings.record)
        except InvarianceError as error:
            if debug and error.__cause__:
                raise
            own_place = error.place in (None, claim.place)
            verdict = Verdict(id=claim.name, status="error", error=error.message if own_place else str(error))
        provenance = bench.provenance()
    return verdict.model_copy(
        update={**stated_fields(claim), "provenance": provenance, "seconds": time.perf_counter() - start}
    )


def _measured(bench: Bench, claim: Claim) -> Verdict:
    if isinstance(claim, Check):
        return run_check(Experiment(Plan(bench, claim), bench.subject(bench.tested, claim)))
    return run_control(bench, claim) if isinstance(claim, Control) else run_lineage(bench, claim)


def _excused(verdict: Verdict, claim: Claim, *, recording: bool) -> Verdict:
    """`known_failure` is strict, and excuses only what the model did wrong."""
    if not isinstance(claim, Check) or claim.spec.known_failure is None:
        return verdict
    if verdict.status == "pass" and recording and claim.compared_metrics:
        return verdict
    if verdict.status == "pass":
        reason = "This check is marked `known_failure`, and now passes. Remove that key, so that it gates the build."
        return verdict.model_copy(update={"status": "fail", "reasons": [reason]})
    unmeasured = any(result.breaks_check and result.status != "fail" for result in verdict.results)
    return verdict if unmeasured else verdict.model_copy(update={"status": "known_failure"})
