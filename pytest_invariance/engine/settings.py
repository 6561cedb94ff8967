from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    """What a run's options say, as opposed to its contracts."""

    root: Path | None = None
    """Where modules are looked for after the contract's folder."""
    seed: int | None = None
    full: bool = False
    device: str | None = None
    checkpoint: Path | None = None
    record: bool = False
    redact: bool = False
    memory: Path | None = None
    """A folder that outlasts the run, for counterexamples to be tried again."""
    progress: Callable[[float, int], None] | None = None
    """Called with the rows that a check has read, and the most that it may need."""
