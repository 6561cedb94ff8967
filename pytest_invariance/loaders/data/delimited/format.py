"""Splitting a file into columns, which pandas does."""

from __future__ import annotations

import csv
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

from pytest_invariance.columns import Column, objects
from pytest_invariance.errors import InvarianceError, quoted, unknown
from pytest_invariance.lazy import Array, np, pd
from pytest_invariance.loaders.data.base import FileFormat
from pytest_invariance.loaders.data.delimited import faults
from pytest_invariance.loaders.data.delimited.cells import Cells, without_markers
from pytest_invariance.loaders.data.delimited.layout import Layout, Record, find_layout
from pytest_invariance.loaders.data.spec import CellType, CsvOptions, DataSpec
from pytest_invariance.loaders.data.usage import Usage, folded
from pytest_invariance.loaders.files import text_of

_WHICH_ENCODING = (
    "Save it as UTF-8, or name its encoding in data.csv.encoding; Excel on Windows often writes cp1252. "
    "A workbook or an archive must be exported or unpacked first."
)
_PLAIN_FLOAT = re.compile(r"(-?(0|[1-9]\d*)\.\d+(e[-+]?\d+)?)?", re.ASCII)
_MAY_BE_THOUSANDS = re.compile(r"(-?\d{1,3}\.\d{3})?")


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
    measured = [
        index
        for index, name in enumerate(names)
        if declared[name] in (None, "number") and options.decimal != "," and _is_measurement(sample, index)
    ]
    floats, splits = _without_empty_rows(layout, _frame(layout, sample, measured))
    faults.refuse_repeated_header(layout, splits)
    if options.quote is None and layout.quote and layout.quote.encode() in layout.content:
        faults.refuse_swallowed_rows(layout, splits)

    def cells(name: str, codes: Array, texts: Array) -> Cells:
        own = CsvOptions() if usage.is_verbatim(name) else options
        return Cells(name, codes, texts, own, declared[name], usage.reads(name), lambda row: layout.record(row).line)

    texts = {index: cells(names[index], *split) for index, split in splits.items()}
    marks = {each.marks[0] for each in texts.values() if each.declared != "text" and len(each.marks) == 1}
    marks |= {"."} if floats else set()
    return {
        name: without_markers(floats[index], options)
        if index in floats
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
        names.append(f"Unnamed: {index}" if not name else f"{name}.{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return names


def _declared_types(names: list[str], options: CsvOptions, usage: Usage) -> dict[str, CellType | None]:
    for name in options.types:
        if folded(name) not in map(folded, names):
            raise InvarianceError(f"data.csv.types: {unknown('column', name, names)}")
    types = {folded(name): type_name for name, type_name in options.types.items()}
    return {name: "text" if usage.is_verbatim(name) else types.get(folded(name)) for name in names}


def _is_measurement(sample: list[Record], index: int) -> bool:
    """Floats that seldom repeat are slow to hold as text, and leave no doubt about their type."""
    fields = {"".join(record.fields[index : index + 1]) for record in sample}
    plain = all(map(_PLAIN_FLOAT.fullmatch, fields)) and not all(map(_MAY_BE_THOUSANDS.fullmatch, fields))
    return plain and len(fields) > 200


def _frame(layout: Layout, sample: list[Record], measured: list[int]) -> pd.DataFrame:
    """Every field as text, except in the `measured` columns."""
    width = len(layout.names)
    # Before 3.1, pandas' floats may be off in the last digit unless it is asked.
    exact = {"float_precision": "round_trip"} if [*map(int, metadata.version("pandas").split(".")[:2])] < [3, 1] else {}

    def read(columns: int, floats: list[int], **more: object) -> pd.DataFrame:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            return pd.read_csv(
                layout.body(),
                header=None,
                names=range(columns),
                index_col=False,
                dtype=dict.fromkeys(range(columns), object) | dict.fromkeys(floats, float),
                na_filter=bool(floats),
                keep_default_na=False,
                na_values={index: [""] for index in floats},
                **exact,
                **layout.dialect,
                **more,
            )

    padded = min(max(width, *(len(record.fields) for record in sample)), width + 8)
    for floats in [measured, []] if measured else [[]]:
        with suppress(ValueError, pd.errors.ParserWarning):
            return read(padded, floats)
    faults.refuse_ragged_rows(layout)
    try:
        return read(width, [], usecols=range(width))  # what is cut off was just seen to be empty
    except pd.errors.ParserError:
        faults.refuse_open_quote(layout)


def _without_empty_rows(layout: Layout, frame: pd.DataFrame) -> tuple[dict[int, Array], dict[int, faults.Split]]:
    width, floats, splits, empty = len(layout.names), {}, {}, []
    for index, series in frame.items():
        if series.dtype == object:
            codes, texts = pd.factorize(series.to_numpy())
            splits[index] = codes.astype(np.int32), objects(map(str.strip, texts))
            empty.append((splits[index][1] == "")[codes])
        else:
            floats[index] = series.to_numpy()
            empty.append(np.isnan(floats[index]))
    kept = ~np.logical_and.reduce(empty)
    # pandas pads a short row with empty cells, so only an empty last cell can hide one.
    if (empty[width - 1] & kept).any() or not np.all(empty[width:]):
        faults.refuse_ragged_rows(layout)
    rows = slice(None) if kept.all() else kept
    return (
        {index: numbers[rows] for index, numbers in floats.items()},
        {index: (codes[rows], texts) for index, (codes, texts) in splits.items() if index < width},
    )
