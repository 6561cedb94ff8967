"""Running a torch module."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any, Self

from pytest_invariance.batch import Batch
from pytest_invariance.lazy import np, pd, torch
from pytest_invariance.loaders.models.base import Model
from pytest_invariance.loaders.models.spec import ModelSpec


class TorchModel(Model):
    def __init__(self, module: torch.nn.Module, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.module = module if spec.samples else module.eval()

    def receive(self, batch: Batch) -> Any:
        inputs = batch.presented()
        return torch.from_numpy(inputs) if isinstance(inputs, np.ndarray) else inputs

    def prepare(self, inputs: Any) -> Any:
        return torch.tensor(inputs.to_numpy(np.float32)) if isinstance(inputs, pd.DataFrame) else inputs

    def forward(self, prepared: Any) -> Any:
        with torch.set_grad_enabled(self.spec.grad):
            if isinstance(prepared, Mapping):
                return self.module(**prepared)
            return self.module(*prepared) if isinstance(prepared, tuple) else self.module(prepared)

    def edited(self, edit: Callable[[Any], None]) -> Self:
        other = copy.copy(self)
        other.module = copy.deepcopy(self.module)
        edit(other.module)
        return other
