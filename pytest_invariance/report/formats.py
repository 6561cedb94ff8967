"""The files that a report can be written as."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from pytest_invariance.results.report import Report


def as_json(report: Report) -> str:
    return report.model_dump_json(indent=1) + "\n"


RENDERERS: dict[str, Callable[[Report], str]] = {"json": as_json}


def write_report(report: Report, format_name: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(RENDERERS[format_name](report), encoding="utf-8")
