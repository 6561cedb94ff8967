"""What a contract does with a file's columns. A flaw in a column that nothing reads is no reason to refuse the file."""

from __future__ import annotations

from collections.abc import Collection

from pytest_invariance.fields import folded
from pytest_invariance.inputs.cells import CELL_TYPES
from pytest_invariance.loaders.data.spec import DataSpec


class Usage:
    def __init__(self, spec: DataSpec, named: Collection[str]) -> None:
        self.named = {folded(name) for name in named}
        self._texts = {folded(name) for name in spec.texts}
        self._label = spec.label and folded(spec.label)
        declared = spec.inputs or ({spec.input: spec.single_type} if spec.input and spec.single_type else {})
        self._declared = {folded(name): type_name for name, type_name in declared.items()}
        self._implied = None if declared else spec.single_type or "table"

    def input_type(self, column: str) -> str | None:
        name = folded(column)
        return self._declared.get(name) or (None if name == self._label else self._implied)

    def reads(self, column: str) -> bool:
        return folded(column) in self.named or self.input_type(column) is not None

    def is_verbatim(self, column: str) -> bool:
        """Whether the column is a text or a file's path, however much it looks like a number."""
        return folded(column) in self._texts or self.input_type(column) not in {None, "array", "series", *CELL_TYPES}
