"""The baseline's scores on the same rows and draws, from a live model or from a record."""

from __future__ import annotations

from pytest_invariance._support.lazy import Array
from pytest_invariance.engine.measure.recording import recorded_scores
from pytest_invariance.engine.measure.run import BaselineScores, scores_of
from pytest_invariance.engine.measure.scoring import OutputPair, Scorer
from pytest_invariance.errors import InvarianceError
from pytest_invariance.schema.fields import File
from pytest_invariance.transforms.chain import Edit


def baseline_for(scorer: Scorer) -> tuple[BaselineScores | None, Scorer | None]:
    """Where the baseline's scores come from, and its own scorer if it is live."""
    plan, names = scorer.plan, scorer.check.compared_metrics
    session, source = plan.session, plan.session.contract.baseline
    if not names or source is None:
        return None, None
    if isinstance(source, File) and not session.options.record:
        return recorded_scores(scorer, source, names), None
    # While recording, the baseline is the model itself.
    if isinstance(source, File):
        predictor = session.predictor(session.tested, plan.check)
    else:
        predictor = session.predictor(source, plan.check, like=scorer.kind)
    if predictor is not scorer.predictor and (why := plan.chain.why_unfit_to_rank()):
        raise InvarianceError(f"this check cannot be compared with a baseline: {why} Give it a `max` instead.")
    both_decide = all("classes" in kind.traits for kind in (predictor.kind, scorer.kind))
    if predictor.kind.traits != scorer.kind.traits and not both_decide:
        raise InvarianceError(
            f"{predictor.name} gives {predictor.kind.name} and the model {scorer.kind.name}. Match them."
        )
    live = Scorer(plan, predictor)
    if scorer.labels is not None:
        live.labels = scorer.labels

    def scores(edit: Edit, draw: int, pair: OutputPair) -> dict[str, Array]:
        seen = (pair if predictor is scorer.predictor else live.run(edit)).after
        return {name: scores_of(live.metrics[name], seen) for name in names}

    return scores, None if predictor is scorer.predictor else live
