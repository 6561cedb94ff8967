from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pytest_invariance.columns import Column
from pytest_invariance.loaders.data.spec import DataSpec


@dataclass(frozen=True)
class Table:
    """Columns of equal length, in file order."""

    name: str
    columns: dict[str, Column]
    digest: str
    folder: Path | None = None
    """Where the file paths in its columns start. Default: the contract's folder."""
    input: str | None = None
    label: str | None = None
    """The input and the label of a format that has its own, such as class folders."""


class DataFormat(ABC):
    name: ClassVar[str]
    fallback: ClassVar[bool] = False
    """Whether it is tried only after all the others."""

    @abstractmethod
    def accepts(self, spec: DataSpec) -> bool: ...

    @abstractmethod
    def read(self, spec: DataSpec, named: Collection[str]) -> Table:
        """`named` holds every column that the contract mentions."""
