"""The files that a contract names: finding, reading and hashing them, and why one is not what it should be."""

from __future__ import annotations

import hashlib
import io
import json
from pathlib import Path

from pytest_invariance.errors import InvarianceError, nearest, quoted, shown_path
from pytest_invariance.fields import File

_LFS_POINTER = b"version https://git-lfs"


def why_absent(path: Path) -> str:
    if path.with_name(path.name + ".dvc").exists():
        return f"is tracked by DVC and has not been fetched. Run `dvc pull {shown_path(path)}`."
    guess = nearest(path.name, (item.name for item in path.parent.iterdir()), 0.75) if path.parent.is_dir() else None
    advice = f"Did you mean {quoted(guess)}?" if guess else "A path starts at the folder of the file that writes it."
    return f"does not exist. {advice}"


def stand_in(path: Path) -> str | None:
    """Says so if the file only stands for the real one."""
    try:
        with path.open("rb") as file:
            head = file.read(200).removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        return f"cannot be read: {error.strerror}."
    if head.startswith(_LFS_POINTER):
        return "is a Git LFS pointer, not the file itself. Run `git lfs pull`; in CI, check out with LFS on."
    if b"outs:" in head.splitlines() and b"md5:" in head:
        return "is a DVC stub, not the file itself. Run `dvc pull`, and name the file without `.dvc`."
    return None if head else "is empty: it has no rows and no weights. Save or fetch it again."


def digest_of(path: Path) -> str:
    """The SHA-256 of a file, or of the names and contents of a folder's files."""
    if path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    names = sorted(item.relative_to(path).as_posix() for item in path.rglob("*") if item.is_file())
    visible = (name for name in names if "/." not in f"/{name}")
    return hashlib.sha256("".join(f"{name}\0{digest_of(path / name)}\n" for name in visible).encode()).hexdigest()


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
