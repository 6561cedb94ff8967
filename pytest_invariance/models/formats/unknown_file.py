"""The last word on a checkpoint that no format knows."""

from __future__ import annotations

from pytest_invariance.data.dataset import Dataset
from pytest_invariance.errors import InvarianceError
from pytest_invariance.models.base import Model, ModelFormat
from pytest_invariance.models.formats.archives import opened
from pytest_invariance.models.spec import ModelSpec


class Unknown(ModelFormat):
    """Any other checkpoint is refused."""

    name = "unknown"
    fallback = True

    def accepts(self, spec: ModelSpec) -> bool:
        return spec.checkpoint is not None

    def load(self, spec: ModelSpec, data: Dataset) -> Model:
        with opened(spec) as path:
            if path.is_dir():
                raise InvarianceError(
                    "it is a folder with no config.json or MLmodel. Name a file, or the folder that "
                    "`save_pretrained` wrote. Merge a LoRA adapter first, or read the model in a `load` function."
                )
            if path.name == "MLmodel":
                raise InvarianceError("it only describes an MLflow model. Name the folder that holds it.")
            raise InvarianceError(
                "it is corrupt, or in none of the formats that stand alone: ONNX, torch.export, TorchScript, skops, "
                "joblib, LightGBM, XGBoost, CatBoost, or a Hugging Face or MLflow folder. For any other, name a "
                "function that reads it in model.load."
            )
