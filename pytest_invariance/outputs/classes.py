"""Outputs that decide one class a row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from pytest_invariance.columns import Column, is_missing, objects
from pytest_invariance.errors import InvarianceError, cell, cells, listed, plural, quoted, unknown
from pytest_invariance.fields import name_of
from pytest_invariance.lazy import Array, np, pd, special
from pytest_invariance.outputs.base import OutputKind
from pytest_invariance.outputs.raw import numbers_of, rows_of
from pytest_invariance.results.shown import ShownOutput

_SUM_SLACK = 0.02  # half precision, or probabilities rounded to two places


def class_index(classes: Sequence[str], name: str) -> int:
    """The class that a contract names, by its name or else by its index."""
    if classes.count(name) > 1:
        raise InvarianceError(f"several classes are named {quoted(name)}. Give the index of the one that you mean.")
    if name in classes:
        return classes.index(name)
    if name.isdecimal() and int(name) < len(classes):
        return int(name)
    raise InvarianceError(f"{unknown('class', name, cells(classes))}\nThe names come from model.classes.")


def class_indices(values: Column, classes: Sequence[str], what: str, way_out: str, *, named: bool = False) -> Array:
    """Reads values that are all class names, or all class indices."""
    codes, found = pd.factorize(values)
    names, counts = [name_of(value) for value in found.tolist()], Counter(classes)
    position = {name: index for index, name in enumerate(classes) if counts[name] == 1}
    index_of = {"False": 0, "True": 1} | {str(index): index for index in range(len(classes))}
    by_name, by_index = [position.get(name) for name in names], [index_of.get(name) for name in names]
    readings = [reading for reading in (by_name, by_index) if None not in reading]
    if len(readings) == 2 and by_name != by_index and not named:
        name, _, indexed = next(t for t in zip(names, by_name, by_index, strict=True) if t[1] != t[2])
        raise InvarianceError(
            f"the {what} {cell(name)} could be the class of that name, or the class at that index, "
            f"{cell(classes[indexed or 0])}. {way_out}"
        )
    if not readings:
        nearer = min(by_name, by_index, key=lambda reading: reading.count(None))
        strays = [name for name, index in zip(names, nearer, strict=True) if index is None]
        raise InvarianceError(
            f"the {what} {listed(strays, cell)} names no one class. The classes are {listed(classes, quoted)}. "
            + way_out
        )
    return np.asarray(np.array(readings[0], np.intp)[codes])


class OneClass(OutputKind):
    def read_labels(self, labels: Column) -> Array:
        if labels.ndim == 2 and labels.shape[1] == len(self.classes) > 1:
            if not (np.isin(labels, (0, 1)).all() and np.all(labels.sum(axis=1) == 1)):
                raise InvarianceError("the labels are neither classes nor one-hot rows. Is the model `multilabel`?")
            return np.asarray(labels.argmax(axis=1))
        if labels.shape[1:] not in ((), (1,)) or not all(map(pd.api.types.is_scalar, labels.ravel()[:100])):
            raise InvarianceError("a label holds several values. Give one class a row, or set model.multilabel.")
        if (numbered := self._of_class_label(labels)) is not None:
            return numbered
        way_out = "Name the classes in model.classes, or map each label to a class in data.label_map."
        return class_indices(labels.ravel(), self.classes, "label", way_out, named=self.options.mapped_labels)

    def _of_class_label(self, labels: Column) -> Array | None:
        """A Hugging Face `ClassLabel` has names and indices: the names win, unless the model knows none of them."""
        if not getattr(labels, "ordered", False) or labels.categories.dtype.kind in "iuf":
            return None
        known = {name.casefold(): index for index, name in enumerate(self.classes)}
        found = [known.get(name_of(name).casefold()) for name in labels.categories]
        if found == [None] * len(self.classes):
            return np.asarray(labels.codes, np.intp)
        return None if None in found or len(known) < len(self.classes) else np.asarray(np.array(found)[labels.codes])

    def show_label(self, label: Any) -> str:
        return self.classes[int(label)]

    def decision_names(self, outputs: Array) -> Array:
        return np.asarray(objects(self.classes)[self.decide(outputs)])

    def as_labels(self, outputs: Array) -> Array:
        return self.decide(outputs)

    def renamed(self, outputs: Array, targets: Array) -> Array:
        """The outputs with each class `i` called `targets[i]`."""
        return np.asarray(targets[outputs])


class Scores(OneClass):
    """Held as a probability for each class."""

    traits = frozenset({"decision", "hits", "classes", "class sets", "probabilities", "level", "share"})

    takes_threshold = True

    _width = 0
    _positive = 1
    _order: Array | None = None

    def probabilities(self, scores: Array) -> Array:
        raise NotImplementedError

    def scores(self, probabilities: Array) -> Array:
        raise NotImplementedError

    def _matrix(self, raw: Any, count: int) -> Array:
        scores = numbers_of(raw, count, self.name)
        if scores.dtype == object or scores.ndim > 2 or not scores.size:
            shape = "rows of unequal length" if scores.dtype == object else f"the shape {scores.shape}"
            raise InvarianceError(
                f"it returned {shape}, and `output: {self.name}` needs one score a class for each row."
            )
        return scores.reshape(count, -1)

    def read(self, raw: Any, count: int) -> Array:
        scores = self._matrix(raw, count)
        self._width = self._width or scores.shape[1]
        classes = max(scores.shape[1], 2)
        self.classes = self.classes or [str(index) for index in range(classes)]
        if classes != len(self.classes):
            raise InvarianceError(
                f"it returned {plural(scores.shape[1], 'score')} a row, but there are {len(self.classes)} classes: "
                f"{listed(self.classes, quoted)}. Mend model.classes."
            )
        if self.options.threshold is not None and classes > 2:
            raise InvarianceError(f"`threshold` needs two classes, and there are {classes}. Remove it.")
        finite = np.isfinite(scores).all(axis=1, keepdims=True)
        probabilities = np.where(finite, self.probabilities(np.where(finite, scores, 1 / classes)), np.nan)
        return probabilities if self._order is None else probabilities[:, self._order]

    def align(self, other: OutputKind) -> None:
        if self.classes == other.classes:
            return
        if sorted(self.classes) != sorted(set(other.classes)):
            raise InvarianceError(
                f"its classes ({listed(self.classes, quoted)}) are not the model's ({listed(other.classes, quoted)}). "
                "Classes are matched by name: give its `classes` in its own output order."
            )
        self._order = np.array([self.classes.index(name) for name in other.classes])
        self._positive, self.classes = other.classes.index(self.classes[1]), other.classes

    def change(self, observed: Array, expected: Array) -> Array:
        return np.asarray(np.abs(observed - expected).max(axis=1))

    @property
    def _threshold(self) -> float:
        return 0.5 if self.options.threshold is None else self.options.threshold

    def decide(self, outputs: Array) -> Array:
        if outputs.shape[1] > 2:
            return np.asarray(outputs.argmax(axis=1))
        return np.where(outputs[:, self._positive] >= self._threshold, self._positive, 1 - self._positive)

    def margin(self, outputs: Array) -> Array:
        if outputs.shape[1] == 2:
            odds = special.logit(np.clip(np.append(outputs[:, self._positive], self._threshold), 1e-15, 1 - 1e-15))
            return np.asarray(np.abs(odds[:-1] - odds[-1]))
        top = np.log(np.maximum(np.partition(outputs, -2, axis=1)[:, -2:], 1e-300))
        return np.asarray(top[:, 1] - top[:, 0])

    def level(self, outputs: Array, focus: int | None) -> Array:
        if focus is None and len(self.classes) > 2:
            raise InvarianceError(f"say which `class` should move: {listed(self.classes, quoted)}.")
        return outputs[:, 1 if focus is None else focus]

    def show(self, output: Any, other: Any = None, focus: int | None = None) -> ShownOutput:
        decided = int(self.decide(output[None])[0])
        if focus is None and other is not None and np.abs(output - other).max() > abs(output - other)[decided] + 1e-3:
            focus = int(np.abs(output - other).argmax())
        text, other_class = (_with_probability(self.classes[index], output[index]) for index in (decided, focus or 0))
        return ShownOutput(text=text if focus in (None, decided) else f"{text} ({other_class})")

    def as_outputs(self, labels: Array) -> Array:
        return np.asarray(labels[:, None] == np.arange(len(self.classes)), float)

    def renamed(self, outputs: Array, targets: Array) -> Array:
        result = np.zeros_like(outputs)
        np.add.at(result.T, targets, outputs.T)
        return result

    def export(self, outputs: Array) -> Array:
        return self.scores(outputs if self._order is None else outputs[:, np.argsort(self._order)])


def _with_probability(name: str, value: float) -> str:
    figure = f"{value:.2g}" if 0 < value < 0.01 else f"{value:.3f}"
    return f"class {name}: {figure}" if name.isdecimal() else f"{name} {figure}"


def _look_like_probabilities(scores: Array) -> Array:
    inside = np.all((scores >= -1e-6) & (scores <= 1 + 1e-6), axis=1)
    return np.asarray(inside & ((scores.shape[1] == 1) | (np.abs(scores.sum(axis=1) - 1) <= _SUM_SLACK)))


class Logits(Scores):
    """One score a class, before softmax. A single score is the second of two classes, before the sigmoid."""

    name = "logits"

    def probabilities(self, scores: Array) -> Array:
        single = scores.shape[1] == 1
        return np.asarray(special.expit(np.hstack([-scores, scores])) if single else special.softmax(scores, axis=1))

    def scores(self, probabilities: Array) -> Array:
        logs = np.log(np.maximum(probabilities, 1e-300))
        return np.asarray(logs[:, 1] - logs[:, 0] if self._width == 1 else logs)

    def inspect(self, batches: Sequence[tuple[Any, int]]) -> None:
        scores = np.concatenate([self._matrix(*batch) for batch in batches])
        if scores.shape[1] > 1 and _look_like_probabilities(scores).all():
            raise InvarianceError(
                "its scores are from 0 to 1 and sum to 1 on every row, so a second softmax would flatten them. "
                "Write `output: probabilities`, not `output: logits`."
            )


class Probabilities(Scores):
    """One probability a class. A single one is the second of two classes."""

    name = "probabilities"

    def probabilities(self, scores: Array) -> Array:
        for row in scores[~_look_like_probabilities(scores)][:1]:
            raise InvarianceError(
                f"it returned [{listed(row, '{:.4g}'.format)}] for a row, and `output: probabilities` must be from "
                "0 to 1 and sum to 1. Write `output: logits` for raw scores, or `multilabel: true` if they are "
                "independent."
            )
        return np.clip(np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores, 0, 1)

    def scores(self, probabilities: Array) -> Array:
        return probabilities[:, 1] if self._width == 1 else probabilities


class Labels(OneClass):
    """A class's name or index."""

    name = "labels"
    traits = frozenset({"decision", "hits", "classes", "class sets", "share"})
    discrete = True

    _label_names: frozenset[str] = frozenset()

    def meet_labels(self, labels: Column) -> None:
        if not self.classes and labels.ndim == 1 and all(map(pd.api.types.is_scalar, labels[:100])):
            self.classes = [name_of(value) for value in pd.factorize(labels, sort=True)[1].tolist()]
            self._label_names = frozenset(self.classes)

    def read(self, raw: Any, count: int) -> Array:
        values = rows_of(raw, count)
        if values.size != count or not all(map(pd.api.types.is_scalar, values.ravel()[:100])):
            raise InvarianceError("it returned several values a row, and `output: labels` needs one class a row.")
        values = values.ravel()
        valid = np.isfinite(values) if values.dtype.kind == "f" else ~is_missing(values)
        if values.dtype.kind == "f" and np.any(values[valid] % 1):
            raise InvarianceError("it returned fractions, which name no class. Is it `output: probabilities`?")
        indices = np.full(count, -1)
        indices[valid] = self._indices(values[valid])
        return indices

    def _indices(self, values: Array) -> Array:
        if declared := self.options.classes:
            own = class_indices(values, declared, "output", "Mend model.classes, or return names.")
            return np.asarray(np.array([self._index(name) for name in declared])[own])
        codes, found = pd.factorize(values, sort=True)
        return np.asarray(np.array([self._index(name_of(value)) for value in found.tolist()], np.intp)[codes])

    def _index(self, name: str) -> int:
        name = {"False": "0", "True": "1"}.get(name, name) if {"0", "1"} & self._label_names else name
        if name not in self.classes:
            self.classes.append(name)
        return self.classes.index(name)

    def inspect(self, batches: Sequence[tuple[Any, int]]) -> None:
        answers = {name for batch in batches for name in self.decision_names(self.read(*batch))}
        if len(self._label_names) > 1 and not answers & self._label_names:
            raise InvarianceError(
                f"it answers {listed(sorted(answers), cell)}, and the labels are "
                f"{listed(sorted(self._label_names), cell)}. Match them with model.classes or data.label_map."
            )

    def align(self, other: OutputKind) -> None:
        self.classes = other.classes

    def invalid(self, outputs: Array) -> Array:
        return outputs < 0

    def change(self, observed: Array, expected: Array) -> Array:
        return np.asarray(observed != expected, float)

    def decide(self, outputs: Array) -> Array:
        return outputs

    def show(self, output: Any, other: Any = None, focus: int | None = None) -> ShownOutput:
        return ShownOutput(text=self.classes[output])

    def export(self, outputs: Array) -> Array:
        return self.decision_names(outputs)
