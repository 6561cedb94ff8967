"""A table, for a model that takes only numbers."""

from __future__ import annotations

from typing import Any

from pytest_invariance.errors import InvarianceError, listed, quoted
from pytest_invariance.lazy import Array, np, pd


def matrix_of(table: pd.DataFrame, dtype: Any) -> Array:
    """The columns side by side, with NaN where a cell is missing."""
    columns = []
    for name, column in table.items():
        try:
            if column.dtype.kind in "Mm" or pd.api.types.infer_dtype(column) == "string":
                raise TypeError
            columns.append(column.to_numpy(dtype, na_value=np.nan))
        except (TypeError, ValueError):
            raise InvarianceError(
                f"the column {quoted(name)} does not hold numbers, and the model is given {listed(table.columns)} as "
                "one matrix. List only the columns that it reads in data.inputs, or encode them in model.preprocess."
            ) from None
    return np.stack(columns, axis=1)
