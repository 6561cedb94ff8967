from __future__ import annotations

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout


@contextmanager
def chatter_aside(*, redact: bool) -> Iterator[None]:
    """What the user's code prints is not part of the report, and may hold rows."""
    chatter = io.StringIO() if redact else sys.stderr
    with redirect_stdout(chatter), redirect_stderr(chatter):
        yield
