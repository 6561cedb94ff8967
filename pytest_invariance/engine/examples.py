"""The rows behind a failure, as a report shows them."""

from __future__ import annotations

from collections import Counter
from typing import Any

from pytest_invariance.columns import differing, python_value
from pytest_invariance.engine.experiment import Experiment, Trial
from pytest_invariance.engine.judge import REFERENCES
from pytest_invariance.engine.ledger import Ledger, combined, is_counted
from pytest_invariance.errors import is_redacting, shared_start, shortened
from pytest_invariance.expectations.base import Same
from pytest_invariance.lazy import Array, np, pd
from pytest_invariance.results.shown import InputChange, ShownOutput
from pytest_invariance.results.verdict import Example, Move, Result, RowShift
from pytest_invariance.transforms.chain import Edit

MOST_EXAMPLES = 25
MOST_PICTURED = 6
_MOST_COLUMNS = 24
_MOST_MOVES = 12
_LEAD_IN = 1000  # characters shown before the first that a long text's edit changed


def within(experiment: Experiment, ledger: Ledger, slice_name: str | None) -> Ledger:
    for partition in experiment.plan.partitions[1:]:
        if slice_name in partition.names:
            chosen = np.flatnonzero(partition.codes[ledger["row"]] == partition.names.index(slice_name))
            if len(chosen):
                return ledger.take(chosen)
    return ledger


def blame_of(experiment: Experiment, ledger: Ledger, result: Result) -> Array:
    """How much each entry is at fault for a broken result. NaN where it was not counted."""
    metric = experiment.metrics[result.metric]
    scores = ledger.scores(metric)
    if result.rule in REFERENCES:
        theirs = ledger.scores(metric, REFERENCES[result.rule][0])
        blame = metric.blame(scores.astype(theirs.dtype)) - metric.blame(theirs)
    else:
        sign = 1 if result.rule == "max" else -1
        blame = metric.excess(scores, getattr(result, str(result.rule)), sign)
    return np.where(is_counted(scores), blame, np.nan)


def worst_entries(ledger: Ledger, blame: Array, how: str) -> Array:
    """For each row at fault, worst first, the entry of its worst draw."""
    rows, severity = ledger["row"], np.nan_to_num(ledger["severity"])
    by_row = np.lexsort((-severity, -np.nan_to_num(blame, nan=-np.inf), rows))
    worst = by_row[np.flatnonzero(np.diff(rows[by_row], prepend=-1))]
    _, row_blame = combined(rows, blame, "max" if how == "max" else "mean")
    order = np.lexsort((-severity[worst], -np.nan_to_num(row_blame, nan=-np.inf)))
    return np.asarray(worst[order][blame[worst[order]] > 1e-12])


def shift_of(ledger: Ledger, blame: Array, metric: str) -> RowShift:
    broken, mended = (ledger["row"][worst_entries(ledger, sign * blame, "mean")] for sign in (1, -1))
    return RowShift(
        metric=metric,
        broken=len(broken),
        mended=len(mended),
        broken_rows=broken[:MOST_EXAMPLES].tolist(),
        mended_rows=mended[:MOST_EXAMPLES].tolist(),
    )


def moves_of(experiment: Experiment, ledger: Ledger, result: Result) -> list[Move]:
    """From the label where the broken metric is about labels, and otherwise from the expected decision."""
    source = "label" if "labels" in experiment.metrics[result.metric].needs else "expected"
    if source not in ledger or "baseline" in experiment.metrics[result.metric].needs:
        return []
    entries = np.column_stack([ledger["row"], ledger[source], ledger["decided"]])
    pairs = Counter(map(tuple, np.unique(entries[entries[:, 1] != entries[:, 2]], axis=0)[:, 1:].tolist()))
    classes = experiment.kind.classes
    if is_redacting() and not experiment.kind.options.classes:
        classes = [f"#{index + 1}" for index in range(len(classes))]
    return [Move(source=classes[a], target=classes[b], rows=rows) for (a, b), rows in pairs.most_common(_MOST_MOVES)]


def examples_of(
    experiment: Experiment, entries: Ledger, baseline: Experiment | None, slice_name: str | None
) -> list[Example]:
    """Edits the few rows again: a sweep keeps scores, not inputs."""
    plan = experiment.plan
    found: dict[int, Example] = {}
    for draw in pd.unique(entries["draw"]).tolist():
        chosen = np.flatnonzero(entries["draw"] == draw)
        if is_redacting():
            found |= {int(at): Example(row=int(entries["row"][at]), draw=draw, slice=slice_name) for at in chosen}
            continue
        edit = plan.edit(plan.data.batch(entries["row"][chosen], experiment.device), draw)
        if "observed" in entries:
            trial = experiment.trial(edit, entries["clean"][chosen], entries["observed"][chosen])
        else:
            trial = experiment.run(edit)
        theirs = baseline.run(edit) if baseline else None
        for index, at in enumerate(chosen.tolist()):
            fields = shown(experiment, trial, index, pictures=at < MOST_PICTURED)
            if theirs:
                fields["baseline"] = _baselines_output(theirs, trial, index, experiment.focus)
            parameters = drawn_values(edit, index)
            label = _label(experiment, trial, index)
            found[at] = Example(
                **fields, row=int(entries["row"][at]), draw=draw, slice=slice_name, label=label, parameters=parameters
            )
    return [found[at] for at in sorted(found)]


def _baselines_output(theirs: Trial, own: Trial, index: int, focus: int | None) -> ShownOutput:
    """Before and after, where there is a transform: how it moved is what the model is compared with."""
    kind = theirs.after.kind
    after = kind.show(theirs.after.outputs[index], own.after.outputs[index], focus)
    if not own.edit.chain:
        return after
    return after.model_copy(
        update={"text": f"{kind.show(theirs.before.outputs[index], None, focus).text} -> {after.text}"}
    )


def drawn_values(edit: Edit, index: int) -> dict[str, Any]:
    return {
        name: value if value is None or isinstance(value, int | float) else shortened(str(value), 200)
        for name, value in edit.drawn(index).items()
    }


def _label(experiment: Experiment, trial: Trial, index: int) -> str | None:
    if trial.after.given_labels is not None:
        return shortened(experiment.kind.show_label(trial.after.labels[index]), 400)
    column = experiment.plan.bench.labels(experiment.check)
    value = python_value(column.mapped(trial.edit.before.rows[[index]])[0]) if column else None
    return shortened(str(value)) if pd.api.types.is_scalar(value) and not pd.isna(value) else None


def shown(experiment: Experiment, trial: Trial, index: int, *, pictures: bool = True) -> dict[str, Any]:
    """The `inputs`, `before`, `after`, `expected` and `change` of one row of a trial."""
    kind, comparison = experiment.kind, trial.after.given_comparison
    clean, observed = trial.before.outputs[index], trial.after.outputs[index]
    fields: dict[str, Any] = {"inputs": input_changes(trial.edit, index, pictures=pictures)}
    if comparison is None:
        label = trial.before.labels[index] if trial.before.given_labels is not None else None
        focus = (
            int(label) if label is not None and "probabilities" in kind.traits and "classes" in kind.traits else None
        )
        fields["before"] = kind.show(clean, None, focus if experiment.focus is None else experiment.focus)
    else:
        focus, same = comparison.focus, isinstance(experiment.check.expectation, Same)
        expected = None if comparison.expected is None else comparison.expected[index]
        fields["before"] = kind.show(clean, observed if same else None, focus)
        fields["after"] = kind.show(observed, expected, focus)
        fields["expected"] = None if same or expected is None else kind.show(expected, observed, focus)
        amount = float((comparison.change if comparison.effect is None else comparison.effect)[index])
        fields["change"] = amount if np.isfinite(amount) else None
    if not pictures:
        fields |= {
            key: fields[key].model_copy(update={"mask": None})
            for key in ("before", "after", "expected")
            if fields.get(key)
        }
    return fields


def input_changes(edit: Edit, index: int, *, pictures: bool) -> list[InputChange]:
    """A table's row shows only the columns that changed, unless none did."""
    data, here = edit.before.data, np.array([index])
    changed = [name for name in data.inputs if differing(edit.before[name][here], edit.after[name][here])[0]]
    names = changed if changed and data.layout == "table" else [*changed, *(n for n in data.inputs if n not in changed)]
    changes = []
    for name in names[:_MOST_COLUMNS]:
        input_, row = data.inputs[name], int(edit.before.rows[index])
        old, new = edit.before[name][index], edit.after[name][index]
        if name in changed and isinstance(old, str) and isinstance(new, str):
            skipped = max(shared_start(old, new) - _LEAD_IN, 0)
            old, new = ("..." * bool(skipped) + text[skipped:] for text in (old, new))
        before = input_.show(old, row, pictures=pictures)
        after = input_.show(new, row, pictures=pictures) if name in changed else None
        changes.append(InputChange(column=name, type=input_.name, before=before, after=after))
    return changes
