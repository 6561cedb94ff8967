"""From a file to named columns."""

from __future__ import annotations

import csv
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_invariance.columns import Column
from pytest_invariance.errors import InvarianceError, quoted, unknown
from pytest_invariance.files import text_of
from pytest_invariance.lazy import Array
from pytest_invariance.loaders.data.base import FileFormat
from pytest_invariance.loaders.data.delimited import faults
from pytest_invariance.loaders.data.delimited.cells import Cells, without_markers
from pytest_invariance.loaders.data.delimited.layout import Layout, Record, find_layout
from pytest_invariance.loaders.data.delimited.splitting import split
from pytest_invariance.loaders.data.spec import CellType, CsvOptions, DataSpec
from pytest_invariance.loaders.data.usage import Usage, folded

_WHICH_ENCODING = (
    "Save it as UTF-8, or name its encoding in data.csv.encoding; Excel on Windows often writes cp1252. "
    "A workbook or an archive must be exported or unpacked first."
)


class Delimited(FileFormat):
    name = "csv"
    fallback = True

    def accepts(self, spec: DataSpec) -> bool:
        return spec.path is not None

    def columns(self, path: Path, spec: DataSpec, usage: Usage) -> dict[str, Column]:
        content = text_of(path, spec.csv.encoding, _WHICH_ENCODING).encode(errors="replace")
        if (binary := content.find(b"\0")) >= 0:
            line = content.count(b"\n", 0, binary) + 1
            raise InvarianceError(f"line {line} holds a zero byte, which no text has. {_WHICH_ENCODING}")
        with _fields_of_any_size():
            layout = find_layout(content, spec.csv, usage.named, tabs=path.suffix.lower() == ".tsv")
            sample = layout.sample() if layout.names else []
            return _columns(layout, sample, spec.csv, usage) if sample else {}


@contextmanager
def _fields_of_any_size() -> Iterator[None]:
    limit = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(limit)


def _columns(layout: Layout, sample: list[Record], options: CsvOptions, usage: Usage) -> dict[str, Column]:
    names = _distinct_names(layout.names, usage)
    declared = _declared_types(names, options, usage)
    undeclared = [index for index, name in enumerate(names) if not declared[name] and options.decimal != ","]
    numbers, splits = split(layout, sample, undeclared)
    faults.refuse_repeated_header(layout, splits)
    if options.quote is None and layout.quote and layout.quote.encode() in layout.content:
        faults.refuse_swallowed_rows(layout, splits)

    def cells(name: str, codes: Array, texts: Array) -> Cells:
        own = CsvOptions.model_construct() if usage.is_verbatim(name) else options
        return Cells(name, codes, texts, own, declared[name], usage.reads(name), lambda row: layout.record(row).line)

    texts = {index: cells(names[index], *column) for index, column in splits.items()}
    marks = {each.marks[0] for each in texts.values() if each.declared != "text" and len(each.marks) == 1}
    marks |= {"."} if any(column.dtype.kind == "f" for column in numbers.values()) else set()
    return {
        name: without_markers(numbers[index], options)
        if index in numbers
        else texts[index].typed(layout.delimiter, marks)
        for index, name in enumerate(names)
    }


def _distinct_names(header: Collection[str], usage: Usage) -> list[str]:
    """Blank and repeated names become what pandas calls them."""
    names, seen = [], Counter[str]()
    for index, name in enumerate(header):
        if name and seen[name] and usage.reads(name):
            raise InvarianceError(
                f"its header has two columns named {quoted(name)}. Rename one, or list the columns in data.csv.names "
                "and pass over the header with data.csv.skip_rows."
            )
        numbered = f"{name}.{seen[name]}" if seen[name] else name
        names.append(numbered if name else f"Unnamed: {index}")
        seen[name] += 1
    return names


def _declared_types(names: list[str], options: CsvOptions, usage: Usage) -> dict[str, CellType | None]:
    for name in options.types:
        if folded(name) not in map(folded, names):
            raise InvarianceError(f"data.csv.types: {unknown('column', name, names)}")
    types = {folded(name): type_name for name, type_name in options.types.items()}
    return {name: "text" if usage.is_verbatim(name) else types.get(folded(name)) for name in names}
