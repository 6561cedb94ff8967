"""The baseline's scores on the same rows and draws, from a live model or from a record."""

from __future__ import annotations

from pytest_invariance._support.lazy import Array
from pytest_invariance.engine.measure.recording import recorded_scores
from pytest_invariance.engine.measure.run import BaselineScores, scores_of
from pytest_invariance.engine.measure.scoring import Experiment, Trial
from pytest_invariance.errors import InvarianceError
from pytest_invariance.schema.fields import File
from pytest_invariance.transforms.chain import Edit


def baseline_for(experiment: Experiment) -> tuple[BaselineScores | None, Experiment | None]:
    """Where the baseline's scores come from, and its own experiment if it is live."""
    plan, names = experiment.plan, experiment.check.compared_metrics
    bench, source = plan.bench, plan.bench.contract.baseline
    if not names or source is None:
        return None, None
    if isinstance(source, File) and not bench.settings.record:
        return recorded_scores(experiment, source, names), None
    # While recording, the baseline is the model itself.
    if isinstance(source, File):
        subject = bench.subject(bench.tested, plan.check)
    else:
        subject = bench.subject(source, plan.check, like=experiment.kind)
    if subject is not experiment.subject and (why := plan.chain.why_unfit_to_rank()):
        raise InvarianceError(f"this check cannot be compared with a baseline: {why} Give it a `max` instead.")
    both_decide = all("classes" in kind.traits for kind in (subject.kind, experiment.kind))
    if subject.kind.traits != experiment.kind.traits and not both_decide:
        raise InvarianceError(
            f"{subject.name} gives {subject.kind.name} and the model {experiment.kind.name}. Match them."
        )
    live = Experiment(plan, subject)
    if experiment.labels is not None:
        live.labels = experiment.labels

    def scores(edit: Edit, draw: int, trial: Trial) -> dict[str, Array]:
        seen = (trial if subject is experiment.subject else live.run(edit)).after
        return {name: scores_of(live.metrics[name], seen) for name in names}

    return scores, None if subject is experiment.subject else live
