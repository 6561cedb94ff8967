"""What a verdict must say beyond its numbers, lest a pass look like more evidence than it is."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_invariance._support.lazy import np
from pytest_invariance._support.redaction import is_redacting
from pytest_invariance._support.wording import plural
from pytest_invariance.engine.measure.run import Sweep
from pytest_invariance.errors import InvarianceError
from pytest_invariance.expectations.base import Same
from pytest_invariance.models.spec import ModelSpec


def nothing_counted(sweep: Sweep) -> InvarianceError:
    plan = sweep.plan
    if sweep.cut_off:
        return InvarianceError(
            f"the model's truncation cut off every change that {plan.chain} made, so nothing was checked. "
            "Edit the start of the text, or keep to shorter rows with `where`."
        )
    return InvarianceError(
        f"{plan.chain} changed none of the {plural(len(plan.rows), 'row')} of {plan.data.name}, so nothing was "
        "checked. Compare its parameters with the values in the data."
    )


def reasons_to_fail(sweep: Sweep, *, moved: bool) -> list[str]:
    """Faults that fail a check whatever its limits."""
    if sweep.plan.chain and sweep.read.any() and not sweep.found_something:
        return ["Every output is empty, so there was nothing to compare. Check the model's input and its threshold."]
    if sweep.plan.check.role == "signal" and not moved:
        return ["The signal moved the output on no row: the model ignores it, or the edit never reaches the model."]
    return []


def notes_on(sweep: Sweep) -> Iterator[str]:
    scorer, table, session = sweep.scorer, sweep.table, sweep.plan.session
    check, rounding = scorer.check, scorer.predictor.rounding
    moving = {step.moves for step in check.chain.steps if step.moves}
    if len(table) and check.role == "nuisance" and isinstance(check.expectation, Same):
        if not sweep.moved:
            yield "Every output was identical: the model is invariant, or it never saw the edit."
        elif "flip_rate" in check.metrics and "decided" in table and np.ptp(table["decided"]) == 0 < len(table) - 1:
            decided = "one class" if is_redacting() else scorer.kind.classes[table["decided"][0]]
            yield f"Every row was decided as {decided}. Add a check that a constant model would fail."
        elif "share" in scorer.kind.traits and scorer.kind.space in moving:
            yield "Positions were compared as they are. If they should move with the input, add `expect: follows`."
    yield from scorer.predictor.model.notes
    if note := scorer.predictor.readings.note():
        yield note
    if sweep.cut_off:
        yield f"The model's truncation cut off {plural(sweep.cut_off, 'edit')}, which did not count."
    if rounding.noise is not None:
        yield (
            f"The model is random: two runs on the same clean rows differ by {rounding.noise:.3g} on average "
            f"(its noise, with {plural(scorer.predictor.model.spec.samples or 1, 'sample')})."
        )
    baseline = session.contract.baseline
    if isinstance(baseline, ModelSpec) and check.compared_metrics:
        digest = session.weights_digest(baseline)
        if baseline == session.tested or (digest and digest == session.weights_digest(session.tested)):
            yield "The baseline has the same weights as the model."
