"""Behavioural contracts for ML models. Names are imported on first use, as pytest loads this package on every run."""

from __future__ import annotations

from importlib import import_module
from typing import Any

_HOMES = {
    "Batch": "data.dataset",
    "ColumnTransform": "transforms.base",
    "Draws": "transforms.draws",
    "Expectation": "expectations.base",
    "InvarianceError": "errors",
    "Mean": "metrics.base",
    "Metric": "metrics.base",
    "Number": "schema.fields",
    "Observations": "metrics.base",
    "OutputKind": "outputs.base",
    "Outcome": "api",
    "Param": "schema.parameters",
    "Rate": "metrics.base",
    "Registry": "registry",
    "Report": "results.report",
    "Splice": "positions.text",
    "TextTransform": "transforms.text.base",
    "Transform": "transforms.base",
    "Verdict": "results.verdict",
    "lineage_of": "training.lineage",
    "run_contract": "api",
    "transform_strategy": "strategies",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
