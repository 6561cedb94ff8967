"""A whole run: the JSON report."""

from __future__ import annotations

import platform
from contextlib import suppress
from importlib import metadata

from pytest_invariance.results.shown import Record
from pytest_invariance.results.verdict import Verdict

FORMAT = 1
_LIBRARIES = [
    "pytest-invariance",
    "pytest",
    "hypothesis",
    "numpy",
    "pandas",
    "scipy",
    "pillow",
    "torch",
    "transformers",
    "scikit-learn",
    "onnxruntime",
]


class Report(Record):
    format: int = FORMAT
    created: str | None = None
    versions: dict[str, str] = {}
    redacted: bool = False
    not_run: list[str] = []
    """Checks that were deselected, or that the run ended before. Any makes the run partial."""
    checks: list[Verdict] = []


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
