"""The smallest change found that breaks a check."""

from __future__ import annotations

from typing import Any

from pytest_invariance.results.shown import ShownRow


class Counterexample(ShownRow):
    input: Any = None
    """The changed input, if it is text or a table's row."""
    transform: str = ""
    """The steps that were needed, with their values."""
    origin: str = ""
    """How it was come by, in a few words."""
    pin: str | None = None
    """Lines of YAML that make the contract try this case on every run."""
