from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from pytest_invariance.batch import Batch, Dataset
from pytest_invariance.errors import InvarianceError
from pytest_invariance.fields import name_of
from pytest_invariance.inputs.image import ImageInput, to_tensor
from pytest_invariance.lazy import Array, np
from pytest_invariance.loaders.models.class_order import positions
from pytest_invariance.loaders.models.nested import collated, split_rows
from pytest_invariance.loaders.models.spec import ModelSpec
from pytest_invariance.usercode import guarded


@dataclass(frozen=True)
class Stated:
    """What a model says of its own output. The contract overrides it."""

    output: str | None = None
    classes: Sequence[str] | None = None
    multilabel: bool = False


class Model(ABC):
    """A loaded model: `receive`, then the contract's preprocessing or `prepare`, then `forward`."""

    stated = Stated()
    device = "cpu"
    epsilon = 0.0
    """The precision that it computes in, where that is coarser than the type of its outputs shows."""
    batch_rows: int | None = None
    """The batch size to start from, where it knows better than the input's type."""
    digest: str | None = None
    """What identifies its weights, where no checkpoint file does."""

    _class_positions: list[int] | None = None
    _declared_names: Mapping[str, str] | None = None

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec

    def state(self, stated: Stated) -> None:
        """Records what the model says of itself. The contract's `classes` are matched to its own by name."""
        declared = self.spec.classes
        if stated.classes and declared and len(declared) == len(stated.classes):
            untouched = self.spec.postprocess is None and self.spec.select is None
            self._class_positions = positions(declared, stated.classes, may_reorder=untouched)
            order = self._class_positions or range(len(declared))
            if untouched:
                self._declared_names = {stated.classes[at]: name for at, name in zip(order, declared, strict=True)}
            stated = replace(stated, classes=declared)
        self.stated = stated

    def in_class_order(self, scores: Any) -> Any:
        """Its own scores, one column a class, in the order of the contract's `classes`."""
        return scores if self._class_positions is None else scores[:, self._class_positions]

    def under_declared_names(self, decided: Any) -> Any:
        """Its own names for the classes that it decided, as the contract's `classes` spells them."""
        names = self._declared_names
        return decided if names is None else [names[name_of(own)] for own in np.ravel(decided).tolist()]

    @abstractmethod
    def forward(self, prepared: Any) -> Any: ...

    def batch_for_device(self, cpu_rows: int) -> int:
        """A CPU is fastest on batches that stay in its cache, and a GPU on larger ones."""
        return cpu_rows if self.device == "cpu" else 8 * cpu_rows

    def receive(self, batch: Batch) -> Any:
        """The batch as `preprocess` gets it."""
        return batch.presented()

    def prepare(self, inputs: Any) -> Any:
        """What stands in for `preprocess` where the contract has none."""
        return inputs

    def prepared(self, batch: Batch) -> Any:
        inputs = self.receive(batch)
        if self.spec.preprocess and self.spec.preprocess.load() is to_tensor:
            return _images_as_tensors(batch, inputs)
        if self.spec.preprocess_each:
            return collated([self.spec.preprocess_each(row) for row in split_rows(inputs)])
        return self.spec.preprocess(inputs) if self.spec.preprocess else self.prepare(inputs)

    def answer(self, batch: Batch) -> Any:
        """The outputs as `postprocess` gets them."""
        return self.forward(self.prepared(batch))

    def predict(self, batch: Batch) -> Any:
        with guarded("it"):
            raw = self.answer(batch)
        return self.spec.postprocess(raw) if self.spec.postprocess else raw

    def keys(self, batch: Batch) -> Sequence[Hashable] | None:
        """For each row, what the model really reads, so that rows with equal keys are predicted once."""
        texts = [column for name, column in batch.columns.items() if batch.data.inputs[name].name == "text"]
        return list(zip(*texts, strict=True)) if len(texts) == len(batch.columns) else None

    def lengths(self, batch: Batch) -> Array | None:
        """For each row, the length that batches are sorted by, so that little padding is computed."""
        sized = [
            column for column in batch.columns.values() if column.dtype == object and hasattr(column[0], "__len__")
        ]
        if batch.data.layout == "table" or not sized:
            return None
        return np.asarray(np.sum([[len(row) if hasattr(row, "__len__") else 0 for row in c] for c in sized], axis=0))

    def cut_off(self, before: Batch, after: Batch) -> Array:
        """Which rows' edits the model's own truncation hides from it."""
        return np.zeros(len(before), bool)

    def edited(self, edit: Callable[[Any], None]) -> Self:
        raise InvarianceError(f"{self.spec.name} is no torch module, so its weights cannot be varied.")

    def replaced(self, other: Any) -> Model:
        from pytest_invariance.loaders.models.objects import adopt

        return adopt(other, self.spec)


def _images_as_tensors(batch: Batch, inputs: Any) -> Any:
    """`to_tensor` is no plain function of the batch: only the data knows its range and where its channels are."""
    images = {name: source for name, source in batch.data.inputs.items() if isinstance(source, ImageInput)}
    if not images:
        raise InvarianceError("`preprocess: to_tensor` is for images. Remove it, or declare `type: image`.")
    tensors = {name: to_tensor(batch[name], source.layout) for name, source in images.items()}
    return {**inputs, **tensors} if batch.data.layout == "mapping" else next(iter(tensors.values()))


class ModelFormat(ABC):
    name: ClassVar[str]
    fallback: ClassVar[bool] = False
    """Whether it is tried only after all the others."""

    @abstractmethod
    def accepts(self, spec: ModelSpec) -> bool: ...

    @abstractmethod
    def load(self, spec: ModelSpec, data: Dataset) -> Model: ...
