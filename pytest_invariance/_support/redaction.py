"""The gate between a row's contents and everything that is printed or stored."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pytest_invariance._support.wording import quoted

REDACTED = "<redacted>"


_redacting = ContextVar("redacting", default=False)


@contextmanager
def redacting(on: bool) -> Iterator[None]:
    token = _redacting.set(on)
    try:
        yield
    finally:
        _redacting.reset(token)


def is_redacting() -> bool:
    return _redacting.get()


def cell(value: object) -> str:
    """A value that came from a row. Every such value in a message goes through here, so redaction covers it."""
    return REDACTED if is_redacting() else quoted(value)


def cells(values: Iterable[object]) -> list[str]:
    """Names that may have come from rows, such as classes that were read off the labels."""
    return [REDACTED] if is_redacting() else [str(value) for value in values]
