"""A progress bar for long checks. It is drawn on a terminal only, never in a log."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_invariance.engine.options import Progress

QUIET_SECONDS = 2.0


class ProgressBar:
    def __init__(self, config: pytest.Config) -> None:
        terminal = config.pluginmanager.get_plugin("terminalreporter")
        logged = hasattr(config, "workerinput") or os.environ.get("CI") or os.environ.get("TERM") == "dumb"
        self._visible = bool(terminal and terminal.isatty and not logged)
        self._capture = config.pluginmanager.get_plugin("capturemanager")
        self._bar: Any = None

    @contextmanager
    def showing(self, name: str) -> Iterator[None]:
        if not self._visible:
            yield
            return
        from tqdm import tqdm

        with self._capture.global_and_fixture_disabled() if self._capture else nullcontext():
            descriptor = os.dup(sys.stdout.fileno())  # the terminal itself, which pytest does not capture
        # Below pytest's own line, which is still being written.
        with (
            open(descriptor, "w", encoding=sys.stdout.encoding) as terminal,
            tqdm(desc=name, unit=" rows", file=terminal, delay=QUIET_SECONDS, leave=False, position=1) as self._bar,
        ):
            yield

    def update(self, progress: Progress) -> None:
        if self._bar is not None:
            if progress.planned:
                self._bar.total = self._bar.n + progress.planned
            self._bar.update(progress.done)
