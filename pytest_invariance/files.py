"""Why a file is not what it should be, and its fingerprint."""

from __future__ import annotations

import hashlib
from pathlib import Path

from pytest_invariance.errors import nearest, quoted, shown_path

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
