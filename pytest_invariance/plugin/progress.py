"""A line that shows how far a long check is. It is drawn on a terminal only, never in a log."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import pytest

QUIET_SECONDS = 2.0
_REDRAW_SECONDS = 0.2
# Save the cursor and turn wrapping off; write; erase the rest of the line, and restore both.
_IN_PLACE = "\x1b7\x1b[?7l{}\x1b[K\x1b[?7h\x1b8"


def progress_text(name: str, done: float, total: int, rate: float) -> str:
    minutes, seconds = divmod(round((total - done) / rate), 60)
    return f" {name}: {done:,.0f} of {total:,} rows, {rate:,.{int(rate < 10)}f} a second, {minutes}:{seconds:02} left"


class Progress:
    def __init__(self, config: pytest.Config) -> None:
        terminal = config.pluginmanager.get_plugin("terminalreporter")
        self._capture = config.pluginmanager.get_plugin("capturemanager")
        logged = hasattr(config, "workerinput") or os.environ.get("CI") or os.environ.get("TERM") == "dumb"
        self.visible = bool(terminal and terminal.isatty and not logged)
        self._name = ""
        self._first: tuple[float, float] | None = None
        self._drawn_at = 0.0

    @contextmanager
    def of(self, name: str) -> Iterator[None]:
        self._name, self._first, self._drawn_at = name, None, 0.0
        try:
            yield
        finally:
            if self._drawn_at:
                self._draw("")

    def show(self, done: float, total: int) -> None:
        now = time.monotonic()
        if self._first is None or done < self._first[1]:  # a control runs several checks
            self._first = now, done
        start, done_then = self._first
        if now - start >= QUIET_SECONDS and now - self._drawn_at >= _REDRAW_SECONDS and done > done_then:
            self._drawn_at = now
            self._draw(progress_text(self._name, done, total, (done - done_then) / (now - start)))

    def _draw(self, text: str) -> None:
        with self._capture.global_and_fixture_disabled() if self._capture else nullcontext():
            print(_IN_PLACE.format(text), end="", flush=True)
