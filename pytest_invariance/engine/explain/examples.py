"""The rows behind a failure, as a report shows them."""

from __future__ import annotations

from typing import Any

from pytest_invariance._support.lazy import np, pd
from pytest_invariance._support.redaction import is_redacting
from pytest_invariance._support.wording import shortened
from pytest_invariance.data.columns import differing, python_value
from pytest_invariance.engine.measure.scoring import OutputPair, Scorer
from pytest_invariance.engine.measure.table import ScoreTable
from pytest_invariance.expectations.base import Same
from pytest_invariance.results.shown import InputChange, ShownOutput
from pytest_invariance.results.verdict import Example
from pytest_invariance.transforms.chain import Edit

MOST_PICTURED = 6
_MOST_COLUMNS = 24


def examples_of(scorer: Scorer, entries: ScoreTable, baseline: Scorer | None, slice_name: str | None) -> list[Example]:
    """Edits the few rows again: a sweep keeps scores, not inputs."""
    plan = scorer.plan
    found: dict[int, Example] = {}
    for draw in pd.unique(entries["draw"]).tolist():
        chosen = np.flatnonzero(entries["draw"] == draw)
        if is_redacting():
            found |= {int(at): Example(row=int(entries["row"][at]), draw=draw, slice=slice_name) for at in chosen}
            continue
        edit = plan.edit(plan.data.batch(entries["row"][chosen], scorer.device), draw)
        if "observed" in entries:
            pair = scorer.pair(edit, entries["clean"][chosen], entries["observed"][chosen])
        else:
            pair = scorer.run(edit)
        theirs = baseline.run(edit) if baseline else None
        for index, at in enumerate(chosen.tolist()):
            fields = render_row(scorer, pair, index, pictures=at < MOST_PICTURED)
            if theirs:
                fields["baseline"] = _baselines_output(theirs, pair, index, scorer.focus)
            parameters = drawn_values(edit, index)
            label = _label(scorer, pair, index)
            found[at] = Example(
                **fields, row=int(entries["row"][at]), draw=draw, slice=slice_name, label=label, parameters=parameters
            )
    return [found[at] for at in sorted(found)]


def _baselines_output(theirs: OutputPair, own: OutputPair, index: int, focus: int | None) -> ShownOutput:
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


def _label(scorer: Scorer, pair: OutputPair, index: int) -> str | None:
    if pair.after.given_labels is not None:
        return shortened(scorer.kind.show_label(pair.after.labels[index]), 400)
    column = scorer.plan.session.labels(scorer.check)
    value = python_value(column.mapped(pair.edit.before.rows[[index]])[0]) if column else None
    return shortened(str(value)) if pd.api.types.is_scalar(value) and not pd.isna(value) else None


def render_row(scorer: Scorer, pair: OutputPair, index: int, *, pictures: bool = True) -> dict[str, Any]:
    """The `inputs`, `before`, `after`, `expected` and `change` of one row of a pair."""
    kind, comparison = scorer.kind, pair.after.given_comparison
    clean, observed = pair.before.outputs[index], pair.after.outputs[index]
    fields: dict[str, Any] = {"inputs": input_changes(pair.edit, index, pictures=pictures)}
    if comparison is None:
        label = pair.before.labels[index] if pair.before.given_labels is not None else None
        focus = (
            int(label) if label is not None and "probabilities" in kind.traits and "classes" in kind.traits else None
        )
        fields["before"] = kind.show(clean, None, focus if scorer.focus is None else scorer.focus)
    else:
        focus, same = comparison.focus, isinstance(scorer.check.expectation, Same)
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
    edited = [name for name in data.inputs if edit.before[name] is not edit.after[name]]
    changed = [name for name in edited if differing(edit.before[name][here], edit.after[name][here])[0]]
    names = changed if changed and data.layout == "table" else [*changed, *(n for n in data.inputs if n not in changed)]
    changes = []
    for name in names[:_MOST_COLUMNS]:
        input_, row = data.inputs[name], int(edit.before.rows[index])
        old, new = edit.before[name][index], edit.after[name][index]
        if name in changed:
            old, new = input_.excerpts(old, new)
        before = input_.show(old, row, pictures=pictures)
        after = input_.show(new, row, pictures=pictures) if name in changed else None
        changes.append(InputChange(column=name, type=input_.name, before=before, after=after))
    return changes
