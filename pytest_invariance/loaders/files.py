"""Finding the files that a contract names."""

from __future__ import annotations

from pathlib import Path

from pytest_invariance.errors import InvarianceError, shown_path
from pytest_invariance.fields import File
from pytest_invariance.files import digest_of, stand_in, why_absent

__all__ = ["digest_of", "existing", "stand_in"]


def existing(file: File) -> Path:
    """The path of a file or folder that is really there, and is no stand-in for its contents."""
    path = file.path
    if not path.exists():
        raise InvarianceError(f"{shown_path(path)} {why_absent(path)}", file.place)
    if path.is_file() and (problem := stand_in(path)):
        raise InvarianceError(f"{shown_path(path)} {problem}", file.place)
    return path
