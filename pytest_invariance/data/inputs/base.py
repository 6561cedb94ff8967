"""The interface of an input type, and what the types that point to files share."""

from __future__ import annotations

import base64
import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pytest_invariance._support.lazy import np
from pytest_invariance._support.wording import shared_start, shortened
from pytest_invariance.data.columns import Column, objects, python_value, taken
from pytest_invariance.results.shown import ShownInput

_LEAD_IN = 1000


@dataclass(frozen=True)
class InputOptions:
    """What the contract's `data` says about its inputs."""

    folder: Path
    """Where the file paths in a column start."""
    channels: str | None = None
    """Either "first" or "last". None where the contract does not say, which means first."""
    range: tuple[float, float] | None = None
    sample_rate: int | None = None


class Input:
    """One column that the model reads. Making it checks the column; `read` then gives any of its rows."""

    name: ClassVar[str]
    chunk_rows: int = 65_536
    """The most rows to hold at once, in the form that `read` gives."""
    batch_rows: int = 16_384
    """The batch size to start from."""
    from_files: bool = False
    """Whether `read` opens files, so that reading ahead pays."""
    fits_in_report: ClassVar[bool] = False
    """Whether a report can hold a row's value itself. Pictures and arrays are too large."""

    def __init__(self, column: Column, options: InputOptions) -> None:
        self.column = column
        self.options = options

    def read(self, rows: Any) -> Column:
        """The raw input, which transforms act on."""
        return taken(self.column, rows)

    def digest(self) -> str:
        """A hash of what the column points to, such as files, for a recorded baseline to notice a change."""
        return ""

    def present(self, values: Column) -> Any:
        """The batch as a model gets it: a copy, since a model may edit its input."""
        values = np.asarray(values)
        return [copy.copy(value) for value in values] if values.dtype == object else values.copy()

    def one(self, value: Any) -> Any:
        """One row, as the user's own transform gets it."""
        return copy.copy(python_value(value))

    def gather(self, values: list[Any], like: Column) -> Column:
        """A column from the rows that the user's own transform returned."""
        return objects(values)

    def excerpts(self, old: Any, new: Any) -> tuple[Any, Any]:
        """The parts of an edited row to show. Long texts start shortly before the first character that changed."""
        if not (isinstance(old, str) and isinstance(new, str)):
            return old, new
        skipped = shared_start(old, new) - _LEAD_IN
        return (f"...{old[skipped:]}", f"...{new[skipped:]}") if skipped > 0 else (old, new)

    def show(self, value: Any, row: int, *, pictures: bool = True) -> ShownInput:
        """One row's value, perhaps transformed. Without `pictures`, only its text, to keep reports small."""
        return ShownInput(text=shortened(str(python_value(value)), 2000))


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
