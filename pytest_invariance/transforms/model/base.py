"""What a transform may do with a model."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Protocol, Self, TypeVar

from pytest_invariance._support.lazy import Array, np
from pytest_invariance.data.dataset import Batch
from pytest_invariance.errors import InvarianceError
from pytest_invariance.schema.fields import File
from pytest_invariance.transforms.base import Transform
from pytest_invariance.transforms.draws import Draws


class Unvaried(InvarianceError):
    """A draw left the model as it was. To a search, which tries the ends of a range, that is merely no evidence."""


class VariableModel(Protocol):
    """What a transform may do with a model. None of it changes the model itself."""

    @property
    def checkpoint(self) -> File | None: ...

    def edited(self, edit: Callable[[Any], None]) -> Self:
        """The same model around a copy of its torch module, which `edit` changes in place."""

    def replaced(self, other: Any) -> Self:
        """Another module, estimator or function, with the same preprocessing."""


V = TypeVar("V", bound=VariableModel)


class ModelTransform(Transform):
    """Each draw is one model, which every row goes through."""

    moves = "nothing"

    @abstractmethod
    def vary(self, model: V, parameters: dict[str, Any], rng: np.random.Generator) -> V: ...

    def reference(self, model: V) -> V:
        """The model that the varied ones are compared with."""
        return model

    def why_unfit_to_rank(self) -> str | None:
        """A sentence, if its figures cannot tell which of two checkpoints is the better."""
        return None

    def draw(self, rows: Array, keys: Array) -> Draws:
        return super().draw(np.zeros_like(rows), keys)

    def apply(self, batch: Batch, draws: Draws) -> Batch:
        return batch
