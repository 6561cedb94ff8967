"""A line that shows how far a long check is. It is drawn on a terminal only, never in a log."""

from __future__ import annotations

from collections.abc import Callable

import pytest


def progress_on(config: pytest.Config) -> Callable[[int, int], None] | None:
    return None
