"""How a model's output is read: what the contract declares, over what the model states."""

from __future__ import annotations

from pytest_invariance.contract.fit import kind_named
from pytest_invariance.engine.labels import LabelColumn
from pytest_invariance.errors import InvarianceError
from pytest_invariance.loaders.models.base import Model
from pytest_invariance.loaders.models.class_order import positions
from pytest_invariance.loaders.models.spec import ModelSpec
from pytest_invariance.outputs.base import OutputKind, OutputOptions
from pytest_invariance.registry import Registry


def kind_for(head: ModelSpec, model: Model, labels: LabelColumn | None, registry: Registry) -> OutputKind:
    stated = model.stated
    if not (output := head.output or stated.output):
        raise InvarianceError("it does not say what it returns. Add model.output, such as logits or values.")
    scores = {"logits", "probabilities", "labels"}
    holds = stated.output in (None, output) or {output, stated.output} <= scores
    multilabel = stated.multilabel and holds if head.multilabel is None else head.multilabel
    classes = head.classes or (stated.classes if holds else None)
    if head.classes and holds and stated.classes and len(head.classes) == len(stated.classes):
        positions(head.classes, stated.classes, may_reorder=False)  # a check's `classes` must not relabel it
    rule = stated.rule if holds and model.decides_by_own_rule and head.select is None else None
    options = OutputOptions(classes, head.threshold, multilabel, bool(labels and labels.label_map), rule)
    kind = kind_named(output, multilabel, registry)(options)
    if labels:
        kind.meet_labels(labels.mapped(labels.present()))
    return kind
