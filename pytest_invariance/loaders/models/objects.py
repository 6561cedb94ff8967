"""Models that the user's own code hands over."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from pytest_invariance.batch import Dataset
from pytest_invariance.errors import InvarianceError
from pytest_invariance.lazy import torch
from pytest_invariance.loaders.files import existing
from pytest_invariance.loaders.models.base import Model, ModelFormat
from pytest_invariance.loaders.models.spec import ModelSpec
from pytest_invariance.loaders.models.torch_module import TorchModel


class FunctionModel(Model):
    def __init__(self, function: Callable[[Any], Any], spec: ModelSpec) -> None:
        super().__init__(spec)
        self.function = function

    def forward(self, prepared: Any) -> Any:
        return self.function(prepared)


def adopt(thing: Any, spec: ModelSpec) -> Model:
    """A torch module, an estimator or a function, as a model."""
    if "torch" in sys.modules and isinstance(thing, torch.nn.Module):
        return TorchModel(thing, spec)
    if callable(thing):
        return FunctionModel(thing, spec)
    raise InvarianceError(f"it is a {type(thing).__name__}, not a torch module, an estimator or a function.")


class Predict(ModelFormat):
    name = "predict"

    def accepts(self, spec: ModelSpec) -> bool:
        return spec.predict is not None

    def load(self, spec: ModelSpec, data: Dataset) -> Model:
        assert spec.predict
        return adopt(spec.predict.load(), spec)


class Load(ModelFormat):
    name = "load"

    def accepts(self, spec: ModelSpec) -> bool:
        return spec.load is not None

    def load(self, spec: ModelSpec, data: Dataset) -> Model:
        assert spec.load
        checkpoint = {"checkpoint": existing(spec.checkpoint)} if spec.checkpoint else {}
        return adopt(spec.load(**spec.args, **checkpoint), spec)
