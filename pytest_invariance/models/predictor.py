"""A model under test: one of its outputs, read as one kind, with its clean predictions."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from pytest_invariance._support.lazy import Array, np
from pytest_invariance._support.seeding import globals_restored, key_of, seed_globals
from pytest_invariance._support.usercode import guarded
from pytest_invariance._support.wording import named_rows
from pytest_invariance.data.columns import joined, objects
from pytest_invariance.data.dataset import Batch, Dataset
from pytest_invariance.errors import InvarianceError, about
from pytest_invariance.models.base import Model
from pytest_invariance.models.readings import ReadingFinder
from pytest_invariance.outputs.base import OutputKind
from pytest_invariance.outputs.raw import selected

ROUNDING_FLOOR = 1e-5
_MOST_REMEMBERED_BYTES = 2**26


@dataclass(frozen=True)
class Rounding:
    """The largest change that is no change."""

    declared: float | None = None
    measured: float = 0
    """As a share of a row's scale."""
    typical_scale: float = 1
    """The probed rows' median, which is 0 where most outputs are."""
    probed_scale: float = 1
    """The least scale that `measured` is a share of."""
    epsilon: float = 0
    noise: float | None = None
    """For a model that is random on purpose, the mean change between two runs on the same rows."""

    def of(self, scales: Array, finest: float | None = None, moved_scales: Array | None = None) -> Array:
        """`finest` is the smallest change that a check cares about.

        The floor gives way to it where the number type can resolve it, at the size of the numbers that moved.
        """
        if self.declared is not None:
            return np.full(len(scales), self.declared, float)
        floor = ROUNDING_FLOOR * np.maximum(scales, self.typical_scale)
        if finest:
            resolved = 100 * self.epsilon * (scales if moved_scales is None else moved_scales)
            floor = np.minimum(floor, np.maximum(finest / 100, resolved))
        return np.asarray(np.maximum(floor, self.measured * np.maximum(scales, self.probed_scale)))


def _out_of_memory(error: BaseException | None) -> bool:
    while error is not None:
        words = ("out of memory", "can't allocate memory", "failed to allocate memory", "not enough memory")
        if isinstance(error, MemoryError) or any(word in str(error).lower() for word in words):
            return True
        error = error.__cause__
    return False


class LocalPredictor:
    def __init__(self, model: Model, kind: OutputKind, select: str | int | None, data: Dataset, name: str) -> None:
        self.model, self.kind, self.select, self.data, self.name = model, kind, select, data, name
        self.rounding = Rounding()
        inputs_rows = min(input_.batch_rows for input_ in data.inputs.values())
        self.batch_rows = model.spec.batch_size or model.batch_rows or model.batch_for_device(inputs_rows)
        self.chunk_rows = data.chunk_rows
        """The most rows to compare at once: fewer than the data allows, once outputs prove to be large."""
        self.on_batch: Callable[[int], None] | None = None
        """Told the rows of each batch that the model has answered."""
        self.readings = ReadingFinder(data)
        self._forget()

    def _forget(self) -> None:
        self._clean: Array | None = None
        self._known = np.zeros(len(self.data), bool)
        self._remembered: dict[Hashable, Any] = {}
        self._remembered_bytes = 0

    def around(self, model: Model, name: str) -> Self:
        """Another model, read and judged as this one is."""
        other = copy.copy(self)
        other.model, other.name = model, name
        other._forget()
        return other

    @property
    def is_random(self) -> bool:
        return self.model.spec.samples is not None

    def unpredicted(self, rows: Array) -> int:
        return int(np.count_nonzero(~self._known[rows]))

    def clean(self, batch: Batch) -> Array:
        """The outputs for untransformed rows, each of which is predicted once."""
        if self.is_random:
            return self.predict(batch)  # in the same batches as the transformed rows, so with the same random draws
        new = np.flatnonzero(~self._known[batch.rows])
        if len(new):
            self._keep(batch.rows[new], self.predict(batch.take(new)))
        assert self._clean is not None
        return self._clean[batch.rows]

    def _keep(self, rows: Array, outputs: Array) -> None:
        if self._clean is None:
            self._clean = np.empty((len(self.data), *outputs.shape[1:]), outputs.dtype)
        if (self._clean.shape[1:], self._clean.dtype) != (outputs.shape[1:], outputs.dtype):
            self._clean = self._clean if self._clean.dtype == object else objects(self._clean)
            outputs = objects(outputs)
        self._clean[rows], self._known[rows] = outputs, True

    def settle_readings(self, rows: Array) -> None:
        """Finds the reading of the data's cells that the model was trained on, as far as these rows show it."""
        self.readings.settle_on_sample(rows, _ReadingTester(self), self.model.device)

    def as_read(self, batch: Batch) -> Batch:
        """The batch with its cells as the model gets them."""
        return batch.read_as(self.readings.choice)

    def predict(self, batch: Batch) -> Array:
        if self.readings.is_open:
            try:
                outputs = self._predict_distinct(self.as_read(batch))
                contested = self.readings.contested(batch, outputs, _ReadingTester(self))
            except InvarianceError:
                contested = np.arange(len(batch))
            if not len(contested):
                return outputs
            self.readings.settle(batch.take(contested), _ReadingTester(self))
        return self._predict_distinct(self.as_read(batch))

    def _predict_distinct(self, batch: Batch) -> Array:
        """Rows that are the same to the model are predicted once."""
        with about(self.name):
            keys = None if self.is_random else self.model.keys(batch)
        if keys is None:
            return self.run(batch)
        if self._remembered_bytes > _MOST_REMEMBERED_BYTES:
            self._remembered, self._remembered_bytes = {}, 0
        new = {key: index for index, key in reversed(list(enumerate(keys))) if key not in self._remembered}
        if new:
            indices = np.sort(list(new.values()))
            outputs = self.run(batch.take(indices))
            self._remembered.update({keys[index]: outputs[at : at + 1] for at, index in enumerate(indices)})
            self._remembered_bytes += outputs.nbytes + 400 * len(outputs)
        return joined([self._remembered[key] for key in keys])

    def run(self, batch: Batch, salt: int = 0, keep_raw: list[tuple[Any, int]] | None = None) -> Array:
        """Sends every row to the model, in batches sorted by length. `salt` seeds a model that is random on purpose."""
        with about(self.name):
            lengths = self.model.lengths(batch) if len(batch) > self.batch_rows and not self.is_random else None
            order = np.arange(len(batch)) if lengths is None else np.argsort(lengths, kind="stable")
            parts, done = [], 0
            while done < len(batch):
                piece = batch.take(order[done : done + self.batch_rows])
                try:
                    parts.append(
                        self._averaged(piece, salt, keep_raw) if self.is_random else self._read(piece, keep_raw)
                    )
                    done += len(piece)
                    if self.on_batch:
                        self.on_batch(len(piece))
                except InvarianceError as error:
                    if len(piece) == 1 or self.model.spec.batch_size or not _out_of_memory(error):
                        raise
                    self.batch_rows = len(piece) // 2
            outputs = joined(parts) if lengths is None else joined(parts)[np.argsort(order)]
            self.require_valid(outputs, batch)
        return outputs

    def require_valid(self, outputs: Array, batch: Batch) -> None:
        if (invalid := self.kind.invalid(outputs)).any():
            raise InvarianceError(
                f"its output is NaN, infinite or missing on {named_rows(np.unique(batch.rows[invalid]))} of "
                f"{self.data.name}. Look for missing cells or overflow there, or for NaN weights."
            )

    def _read(self, batch: Batch, keep_raw: list[tuple[Any, int]] | None) -> Array:
        raw = selected(self.model.predict(batch), self.select)
        if keep_raw is not None:
            keep_raw.append((raw, len(batch)))
        with guarded(f"reading its output as {self.kind.name}"):
            return self.kind.located(self.kind.read(raw, len(batch)), batch)

    def _averaged(self, batch: Batch, salt: int, keep_raw: list[tuple[Any, int]] | None) -> Array:
        with globals_restored():
            seed_globals(key_of(salt, batch.rows[0]))
            passes = [self._read(batch, keep_raw) for _ in range(self.model.spec.samples or 1)]
        if passes[0].dtype.kind != "f":
            raise InvarianceError(f"`samples` averages numbers, and `output: {self.kind.name}` has none to average.")
        return np.asarray(np.mean(passes, axis=0))


class _ReadingTester:
    """Runs a copy of a predictor, since an output kind remembers the classes that it has seen."""

    def __init__(self, predictor: LocalPredictor) -> None:
        self._predictor = predictor.around(predictor.model, predictor.name)
        self._predictor.kind = copy.deepcopy(predictor.kind)
        self._predictor.on_batch = None

    def outputs(self, batch: Batch) -> Array:
        return self._predictor.run(batch)

    def unequal(self, first: Array, second: Array) -> Array:
        kind = self._predictor.kind
        return np.asarray(kind.distance(first, second) > self._predictor.rounding.of(kind.scale(second)))

    def told_apart(self, first: Batch, second: Batch) -> Array:
        """Not where the model's tokenizer makes the two equal."""
        with about(self._predictor.name):
            ours, theirs = map(self._predictor.model.keys, (first, second))
        if ours is None or theirs is None:
            return first.differs_from(second)
        return np.array([a != b for a, b in zip(ours, theirs, strict=True)], bool)

    def lists_category(self, value: str) -> bool:
        return value in self._categories

    @cached_property
    def _categories(self) -> Collection[str]:
        return self._predictor.model.categories()
