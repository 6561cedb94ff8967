"""Controls test the contract: each is a model that some checks must catch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from pytest_invariance._support.lazy import Array, np, special
from pytest_invariance._support.wording import quoted
from pytest_invariance.contract.contract import Check, Control
from pytest_invariance.data.columns import joined
from pytest_invariance.data.dataset import Batch
from pytest_invariance.engine.check import screen
from pytest_invariance.engine.measure.plan import Plan
from pytest_invariance.engine.measure.scoring import Scorer
from pytest_invariance.engine.session import ContractSession
from pytest_invariance.errors import InvarianceError, about
from pytest_invariance.models.predictor import Predictor
from pytest_invariance.results.verdict import Verdict

_SHARPENING = 4

Distortion = Callable[[Callable[[], Array], int], Array]
"""From a way to get the real outputs, and their number, to the control's."""


class _Distorted:
    """A predictor whose outputs are spoiled on their way out."""

    def __init__(self, real: Predictor, distortion: Distortion) -> None:
        self._real, self._distortion = real, distortion
        self.name, self.kind, self.profile, self.checkpoint = real.name, real.kind, real.profile, real.checkpoint
        self.notes, self.visibility, self.not_yet_predicted = real.notes, real.visibility, real.not_yet_predicted

    def predict(self, batch: Batch) -> Array:
        return self._distortion(lambda: self._real.predict(batch), len(batch))

    def predict_clean(self, batch: Batch) -> Array:
        return self._distortion(lambda: self._real.predict_clean(batch), len(batch))

    def fresh(self, name: str | None = None) -> Self:
        return type(self)(self._real.fresh(name), self._distortion)

    def edited(self, edit: Callable[[Any], None]) -> Self:
        return type(self)(self._real.edited(edit), self._distortion)

    def replaced(self, other: Any) -> Self:
        return type(self)(self._real.replaced(other), self._distortion)


def _constant(predictor: Predictor, plan: Plan) -> Distortion:
    batches = plan.batches(plan.rows, predictor.profile.device)
    typical = predictor.kind.typical(joined([predictor.predict_clean(batch) for batch in batches]))
    return lambda outputs, count: np.repeat(typical, count, axis=0)


def _overconfident(predictor: Predictor, plan: Plan) -> Distortion:
    if "probabilities" not in predictor.kind.traits:
        raise InvarianceError(
            f"overconfident needs logits or probabilities, and the model gives {predictor.kind.name}."
        )

    def sharpened(outputs: Callable[[], Array], count: int) -> Array:
        if predictor.kind.multilabel:
            return np.asarray(special.expit(_SHARPENING * special.logit(outputs())))
        powers = outputs() ** _SHARPENING
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))

    return sharpened


_BUILT_IN = {"constant": _constant, "overconfident": _overconfident}


def constant_of(predictor: Predictor, plan: Plan) -> Predictor:
    return _Distorted(predictor, _constant(predictor, plan))


def _verdict_on(session: ContractSession, control: Control, check: Check) -> Verdict:
    plan, predictor = session.plan(check), session.predictor(check, control.model)
    if control.built_in:
        predictor = _Distorted(predictor, _BUILT_IN[control.built_in](predictor, plan))
    return screen(session, Scorer(plan, predictor))


def run_control(session: ContractSession, control: Control) -> Verdict:
    try:
        return _refused(session, control) if control.error else _caught(session, control)
    finally:
        session.release(control.model)


def _caught(session: ContractSession, control: Control) -> Verdict:
    missed, verdicts = [], []
    for name, checks in control.fails.items():
        for check in checks:  # the items of an `each`: one is enough to turn the build red
            with about(f"the check {check.name} could not be measured, which does not count as catching the control"):
                verdict = _verdict_on(session, control, check)
            if verdict.caught:
                break
        else:
            missed.append(f"{name} did not catch this model. Tighten that check, or take it out of `fails`.")
        verdicts.append(verdict)
    return Verdict(id=control.name, status="fail" if missed else "pass", reasons=missed, control_checks=verdicts)


def _refused(session: ContractSession, control: Control) -> Verdict:
    """The error must be the control's own, so the contract's model has to get through the same check."""
    words = (control.error or "").casefold()
    for check in session.contract.checks:
        plan = session.plan(check)  # outside the `try`: a fault in the data is not the control's
        try:
            _verdict_on(session, control, check)
        except InvarianceError as error:
            if words not in f"{error} {error.__cause__ or ''}".casefold():
                reason = f"The model was refused, but the error does not say {quoted(control.error)}:\n{error}"
                return Verdict(id=control.name, status="fail", reasons=[reason])
            with about("the contract's own model is refused too, so this control shows nothing"):
                screen(session, Scorer(plan, session.predictor(check)))
            return Verdict(id=control.name, status="pass", notes=[f"Refused: {error.message.splitlines()[0]}"])
    reason = f"The model should have been refused with {quoted(control.error)}, and every check could be measured."
    return Verdict(id=control.name, status="fail", reasons=[reason])
