"""A torch module that the user's factory builds, with a checkpoint's weights."""

from __future__ import annotations

from pytest_invariance.batch import Dataset
from pytest_invariance.lazy import torch
from pytest_invariance.loaders.files import existing
from pytest_invariance.loaders.models.base import Model, ModelFormat
from pytest_invariance.loaders.models.spec import ModelSpec
from pytest_invariance.loaders.models.torch_module import TorchModel


class Factory(ModelFormat):
    name = "factory"

    def accepts(self, spec: ModelSpec) -> bool:
        return spec.factory is not None

    def load(self, spec: ModelSpec, data: Dataset) -> Model:
        from safetensors.torch import load_file

        assert spec.factory and spec.checkpoint
        path = existing(spec.checkpoint)
        module = spec.factory(**spec.args)
        state = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        state = state.get("state_dict", state)
        module.load_state_dict({key.removeprefix("module."): value for key, value in state.items()})
        return TorchModel(module, spec)
