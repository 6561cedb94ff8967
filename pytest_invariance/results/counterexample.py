"""The smallest change found that breaks a check."""

from __future__ import annotations

from typing import Any

from pytest_invariance.results.base import Record
from pytest_invariance.results.shown import InputChange, ShownOutput


class Counterexample(Record):
    row: int
    parameters: dict[str, Any] = {}
    input: Any = None
    """The changed input, if it is text or a table's row."""
    transform: str = ""
    """The steps that were needed, with their values."""
    inputs: list[InputChange] = []
    before: ShownOutput | None = None
    after: ShownOutput | None = None
    expected: ShownOutput | None = None
    change: float | None = None
    origin: str = ""
    """How it was come by, in a few words."""
    pin: str | None = None
    """Lines of YAML that make the contract try this case on every run."""
