"""The errors that users read, and the phrases that they share."""

from __future__ import annotations

import difflib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

REDACTED = "<redacted>"
_redacting = ContextVar("redacting", default=False)


class Place(NamedTuple):
    file: Path
    line: int

    def __str__(self) -> str:
        return f"{shown_path(self.file)}:{self.line}"


class InvarianceError(Exception):
    """Something could not be measured. The message names the file, the place, the cause and the way out."""

    def __init__(self, message: str, place: Place | None = None) -> None:
        super().__init__(message, place)
        self.message = message
        self.place = place

    def __str__(self) -> str:
        return f"{self.place}: {self.message}" if self.place else self.message


class ContractError(InvarianceError):
    """The contract itself is invalid."""


@contextmanager
def located(place: Place | None) -> Iterator[None]:
    """Gives a place to the errors inside that have none."""
    try:
        yield
    except InvarianceError as error:
        error.place = error.place or place
        raise


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Starts the errors inside with what they are about, usually a file."""
    try:
        yield
    except InvarianceError as error:
        error.message = f"{subject}: {error.message}"
        raise


@contextmanager
def redacting(on: bool) -> Iterator[None]:
    token = _redacting.set(on)
    try:
        yield
    finally:
        _redacting.reset(token)


def is_redacting() -> bool:
    return _redacting.get()


def shown_path(path: Path) -> str:
    relative = Path(os.path.relpath(path)) if path.drive == Path.cwd().drive else path
    return (path if relative.parts[:3] == ("..",) * 3 else relative).as_posix()


def shortened(text: str, width: int = 80) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    """How many characters, or words, the two begin with alike."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def quoted(value: object) -> str:
    """A value that the contract wrote."""
    return shortened(repr(str(value)) if isinstance(value, str) else str(value))


def cell(value: object) -> str:
    """A value that came from a row. Every such value in a message goes through here, so redaction covers it."""
    return REDACTED if is_redacting() else quoted(value)


def cells(values: Iterable[object]) -> list[str]:
    """Names that may have come from rows, such as classes that were read off the labels."""
    return [REDACTED] if is_redacting() else [str(value) for value in values]


def listed(items: Iterable[Any], show: Callable[[Any], str] = str, most: int = 8) -> str:
    items = list(items)
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(show, items[:most])) + more


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def named_rows(rows: Sequence[int] | Any) -> str:
    return f"row{'' if len(rows) == 1 else 's'} {listed(rows)}"


def nearest(name: object, valid: Iterable[str], cutoff: float = 0.6) -> str | None:
    folded = {option.casefold(): option for option in valid}
    found = difflib.get_close_matches(str(name)[:100].casefold().strip(), folded, 1, cutoff)
    return folded[found[0]] if found else None


def unknown(what: str, name: object, valid: Iterable[str]) -> str:
    valid = list(valid)
    guess = nearest(name, valid)
    advice = f" Did you mean {quoted(guess)}?" if guess else ""
    return f"unknown {what} {quoted(name)}.{advice}\nValid: {listed(valid, shortened, 60) or 'none'}"
