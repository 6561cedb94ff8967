"""The files that a report can be written as."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from pytest_invariance.report.destinations import writing
from pytest_invariance.report.html.report import as_html
from pytest_invariance.report.markdown import as_markdown
from pytest_invariance.results.base import Record, json_of
from pytest_invariance.results.report import Report
from pytest_invariance.results.writing import write_whole


def as_json(report: Record) -> str:
    return json_of(report, indent=1) + "\n"


RENDERERS: dict[str, Callable[[Report], str]] = {"json": as_json, "html": as_html, "markdown": as_markdown}


def write_report(report: Report, format_name: str, path: Path) -> None:
    content = RENDERERS[format_name](report).encode()
    with writing(format_name, path):
        write_whole(path, content)
