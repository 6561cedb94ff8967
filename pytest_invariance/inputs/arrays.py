from __future__ import annotations

from typing import Any

from pytest_invariance.columns import Column, stacked
from pytest_invariance.errors import InvarianceError, cell
from pytest_invariance.inputs.base import Input, InputOptions
from pytest_invariance.lazy import np
from pytest_invariance.results.shown import ShownInput

_CHUNK_VALUES = 2**23
_BATCH_VALUES = 2**18


class ArrayInput(Input):
    """Numbers of any shape, handed over in their stored layout and type."""

    name = "array"

    def __init__(self, column: Column, options: InputOptions) -> None:
        column = np.asarray(column)
        super().__init__(self.gather(list(column), column) if column.dtype.kind in "OUS" else column, options)
        largest = max(np.size(row) for row in (self.column if self.column.dtype == object else self.column[:1]))
        self.chunk_rows = int(np.clip(_CHUNK_VALUES // max(largest, 1), 32, Input.chunk_rows))
        self.batch_rows = int(np.clip(_BATCH_VALUES // max(largest, 1), 16, 4096))

    def gather(self, values: list[Any], like: Column) -> Column:
        rows = [stacked([value])[0] for value in values]
        for row in rows:
            if np.asarray(row).dtype.kind not in "iufbc":
                raise InvarianceError(f"{cell(row)} is not an array of numbers. Check data.type.")
        # Arithmetic in the user's transform widens float32 to float64, which the model would refuse.
        stored = np.asarray(like[0]).dtype
        return stacked(row.astype(stored) if row.dtype.kind == stored.kind == "f" else row for row in rows)

    def show(self, value: Any, row: int, *, pictures: bool = True) -> ShownInput:
        value = np.asarray(value)
        head = ", ".join(f"{number:.4g}" for number in value.flat[:8]) + (", ..." if value.size > 8 else "")
        shape = f" ({' x '.join(map(str, value.shape))})" if value.size > 8 or value.ndim > 1 else ""
        return ShownInput(text=f"[{head}]{shape}" if value.ndim else head)
