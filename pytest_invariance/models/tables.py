"""A table, in the form that a model was fitted on."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_invariance._support.lazy import Array, np, pd
from pytest_invariance._support.wording import listed, plural, quoted
from pytest_invariance.errors import InvarianceError
from pytest_invariance.schema.fields import folded, name_of


@dataclass(frozen=True)
class Features:
    """What a model remembers of the columns that it was fitted on."""

    names: Sequence[str] = ()
    count: int | None = None

    @property
    def named(self) -> list[str] | None:
        """None where the names only number the columns, as LightGBM, XGBoost and CatBoost do for an array."""
        numbered = all(name.removeprefix("Column_") == str(index) for index, name in enumerate(self.names))
        return None if numbered else list(self.names)

    def selected(self, inputs: Any) -> Any:
        """Its own columns in its own order, or a bare matrix if that is what it was fitted on."""
        if isinstance(inputs, Mapping) and self.names:
            inputs = pd.DataFrame(inputs)  # such as a text and a number, for a ColumnTransformer
        if not isinstance(inputs, pd.DataFrame):
            return inputs
        if self.named or (self.names and set(self.names) <= set(inputs.columns)):
            return by_name(inputs, self.names)
        if self.count and self.count != inputs.shape[1]:
            raise InvarianceError(
                f"it was fitted with {plural(self.count, 'column')}, and gets {inputs.shape[1]}: "
                f"{listed(inputs.columns, quoted)}. List those that it reads, in its order, in data.inputs."
            )
        if "0" in self.names:
            return inputs.set_axis(self.names, axis=1)  # a matrix would turn CatBoost's integer categories into floats
        return inputs.to_numpy() if self.count else inputs


def column_key(name: object) -> str:
    """Columns match whatever their case and padding, and with the underscores that LightGBM puts for spaces."""
    return re.sub(r"\s", "_", folded(str(name))).strip("_")


def by_name(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    if list(table.columns) == list(names):
        return table
    spellings: dict[str, list[Any]] = {}
    for column in table.columns:
        spellings.setdefault(column_key(column), []).append(column)
    found = [[name] if name in table.columns else spellings.get(column_key(name), []) for name in names]
    if absent := [name for name, columns in zip(names, found, strict=True) if len(columns) != 1]:
        raise InvarianceError(
            f"it was fitted with the column {listed(absent, quoted)}, and gets {listed(table.columns, quoted)}. "
            "Add it to the data and to data.inputs, or make it in model.preprocess."
        )
    return table[[column for (column,) in found]].set_axis(list(names), axis=1)


def as_category(column: pd.Series, known: Sequence[Any]) -> pd.Categorical:
    """With the model's own categories first. They match by name, since a CSV file cannot tell 1 from "1"."""
    codes, found = pd.factorize(column)
    categories = {name_of(category): category for category in known}
    as_text = any(isinstance(category, str) for category in known)
    for value in found.tolist():
        categories.setdefault(name_of(value), name_of(value) if as_text else value)
    positions = pd.Index(categories).get_indexer([name_of(value) for value in found.tolist()])
    values = [int(v) if isinstance(v, float) and v.is_integer() and v not in known else v for v in categories.values()]
    return pd.Categorical.from_codes(np.append(positions, -1)[codes], values)


def words_in(category_lists: Iterable[Iterable[Any]]) -> set[str]:
    return {category for categories in category_lists for category in categories if isinstance(category, str)}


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
