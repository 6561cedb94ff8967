"""Writes a file so that nobody reads half of it."""

from __future__ import annotations

import errno
import os
from pathlib import Path


def write_atomically(path: Path, content: bytes) -> None:
    draft = _draft_for(path)
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def try_writing(path: Path) -> None:
    """Raises now the OSError that `write_atomically` would raise later, and leaves the file as it is."""
    if path.exists() and not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    draft = _draft_for(path)
    draft.touch()
    draft.unlink()


def _draft_for(path: Path) -> Path:
    # Replacing a link such as /dev/stdout, or what it leads to, would destroy something that is not a report.
    if path.is_symlink() or (path.exists() and not path.is_file()):
        what = "a folder" if path.is_dir() else "a link, a pipe or a device"
        raise OSError(errno.EINVAL, f"it is {what}. Name a regular file")
    if not path.parent.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{os.getpid()}.tmp")
