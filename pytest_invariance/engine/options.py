"""What a run's options say, as opposed to its contracts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class Progress(NamedTuple):
    """The engine's one event. A check announces the most rows that it will predict, and then each batch of them."""

    planned: int = 0
    done: int = 0


@dataclass(frozen=True)
class RunOptions:
    root: Path | None = None
    """Where modules are looked for after the contract's folder."""
    seed: int | None = None
    full: bool = False
    device: str | None = None
    checkpoint: Path | None = None
    record: bool = False
    redact: bool = False
    cache: Path | None = None
    """A folder that outlasts the run, for counterexamples to be tried again."""
    on_progress: Callable[[Progress], None] | None = None
