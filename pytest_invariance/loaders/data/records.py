"""Tables whose files carry their own types."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from pytest_invariance.columns import Column, objects
from pytest_invariance.errors import InvarianceError, cell
from pytest_invariance.files import text_of
from pytest_invariance.lazy import extra
from pytest_invariance.loaders.data.base import FileFormat, readable_as
from pytest_invariance.loaders.data.in_memory import EXACT_IN_FLOAT, column_of, columns_of_frame, columns_of_records
from pytest_invariance.loaders.data.spec import DataSpec
from pytest_invariance.loaders.data.usage import Usage

_ONE_A_LINE = 'Write one object a line, such as {"text": "fine", "label": 1}.'


class JsonLines(FileFormat):
    """One object a line, or one list of objects."""

    name = "jsonl"
    endings = (".jsonl", ".ndjson", ".json")

    def columns(self, path: Path, spec: DataSpec, usage: Usage) -> dict[str, Column]:
        text = text_of(path, None, "Save it as UTF-8.")
        decoder, records = json.JSONDecoder(object_pairs_hook=_without_repeats), []
        lines = [text] if text.lstrip().startswith("[") else text.split("\n")
        for number, line in enumerate(lines, 1):
            try:
                value = decoder.decode(line) if line.strip() else []
            except json.JSONDecodeError as error:
                where = f"line {number + error.lineno - 1}, column {error.colno}"
                raise InvarianceError(f"{where} is not JSON: {error.msg}. {_ONE_A_LINE}") from None
            except (ValueError, RecursionError) as error:
                raise InvarianceError(f"line {number}: {error}.") from None
            found = value if isinstance(value, list) else [value]
            if not all(isinstance(record, dict) for record in found):
                raise InvarianceError(f"line {number} is not a row. {_ONE_A_LINE}")
            records += found
        return columns_of_records(records, usage)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        repeated = next(key for (key, _), kept in zip(pairs, [*record, None], strict=False) if key != kept)
        raise ValueError(f"the key {cell(repeated)} is written twice. Remove one")
    return record


class Parquet(FileFormat):
    """A file, or a folder of its parts."""

    name = "parquet"
    endings = (".parquet", ".pq")

    def columns(self, path: Path, spec: DataSpec, usage: Usage) -> dict[str, Column]:
        parquet = extra("pyarrow.parquet", "parquet", "reading Parquet")
        with readable_as("Parquet"):
            table = parquet.read_table(path)
            return columns_of_arrow(table)


def columns_of_arrow(table: Any) -> dict[str, Column]:
    """As pandas reads them, except where that would round whole numbers or leave numbers and files as objects."""
    from pyarrow import types

    columns = columns_of_frame(table.to_pandas())
    for name, stored in zip(table.column_names, table.columns, strict=True):
        if name not in columns:
            continue
        if types.is_decimal(stored.type):
            columns[name] = columns[name].astype(float)
        elif types.is_integer(stored.type) and stored.null_count and (abs(columns[name]) >= EXACT_IN_FLOAT).any():
            columns[name] = column_of(stored.to_pylist())
        elif types.is_struct(stored.type) and {field.name for field in stored.type} == {"bytes", "path"}:
            columns[name] = objects(file and (file["bytes"] or file["path"]) for file in columns[name])
    return columns
