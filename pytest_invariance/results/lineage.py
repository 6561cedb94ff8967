"""How a checkpoint was trained."""

from __future__ import annotations

from typing import Any

from pytest_invariance.results.base import Record


class LineageReport(Record):
    facts: dict[str, Any] = {}
    """The record, flattened to dotted keys."""
    differences: list[str] = []
    """How it differs from the baseline's."""
    cautions: list[str] = []
