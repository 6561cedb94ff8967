"""Writing a file so that nobody reads half of it, or an earlier run's."""

from __future__ import annotations

import errno
import os
from pathlib import Path


def write_atomically(path: Path, content: bytes) -> None:
    """Replaces the file in one step. A link is followed, and stays a link."""
    if _is_stream(path):
        with path.open("ab") as stream:
            stream.write(content)
        return
    file, draft = _file_and_draft(path)
    try:
        draft.write_bytes(content)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def try_writing(path: Path) -> None:
    """Raises now the OSError that `write_atomically` would raise later, and leaves the file as it is."""
    if path.is_dir():
        raise OSError(errno.EISDIR, "it is a folder")
    if path.exists() and not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    if not _is_stream(path):
        _, draft = _file_and_draft(path)
        draft.touch()
        draft.unlink()


def discard(path: Path) -> None:
    if path.is_file() and not _is_stream(path):
        path.resolve().unlink()


def _is_stream(path: Path) -> bool:
    """/dev/stdout may lead to a log file, which is not ours to replace."""
    return path.exists() and (path.parent.as_posix() in ("/dev", "/dev/fd") or not path.is_file())


def _file_and_draft(path: Path) -> tuple[Path, Path]:
    file = Path(os.path.realpath(path))
    if not file.parent.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
    return file, file.with_name(f".{file.name}.{os.getpid()}.tmp")
