"""What pictures and sound share: a cell that points to a file, and a copy that a page can hold."""

from __future__ import annotations

import base64
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def file_in(cell: Any, folder: Path) -> Any:
    """The path or the bytes that a cell holds. Hugging Face keeps a file in Parquet as `{bytes, path}`.

    Anything else, such as an empty cell, comes back as it is.
    """
    value = (cell.get("bytes") or cell.get("path")) if isinstance(cell, Mapping) else cell
    if isinstance(value, str | os.PathLike) and str(value):
        return folder / os.fsdecode(value).replace("\\", "/")
    return value


def file_name(cell: Any, otherwise: str) -> str:
    name = cell.get("path") if isinstance(cell, Mapping) else cell
    return str(name) if isinstance(name, str | os.PathLike) else otherwise


def data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
