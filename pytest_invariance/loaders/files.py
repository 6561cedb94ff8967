"""Finding and opening the files that a contract names."""

from __future__ import annotations

import io
import json
from pathlib import Path

from pytest_invariance.errors import InvarianceError, shown_path
from pytest_invariance.fields import File
from pytest_invariance.files import digest_of, stand_in, why_absent

__all__ = ["digest_of", "existing", "text_of"]


def existing(file: File) -> Path:
    """The path of a file or folder that is really there, and is no stand-in for its contents."""
    path = file.path
    if not path.exists():
        raise InvarianceError(f"{shown_path(path)} {why_absent(path)}", file.place)
    if path.is_file() and (problem := stand_in(path)):
        raise InvarianceError(f"{shown_path(path)} {problem}", file.place)
    return path


def text_of(path: Path, encoding: str | None, way_out: str) -> str:
    """A file's text, with every line ending as a newline. Without `encoding` it is Unicode, as its first bytes say."""
    content = path.read_bytes()
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding or json.detect_encoding(content)).read()
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InvarianceError(f"line {line} is not text in the encoding {encoding or 'UTF-8'}. {way_out}") from None
    return text.removeprefix("\ufeff")
