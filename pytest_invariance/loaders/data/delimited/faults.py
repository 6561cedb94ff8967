"""Rows that a CSV reader would pad, cut or merge without a word."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NoReturn

from pytest_invariance.errors import InvarianceError, plural
from pytest_invariance.lazy import Array, np
from pytest_invariance.loaders.data.delimited.layout import Layout, Record
from pytest_invariance.loaders.data.delimited.numbers import is_number
from pytest_invariance.loaders.data.usage import folded

Split = tuple[Array, Array]
"""A column as each row's code, and the texts that the codes stand for."""

_NO_QUOTING = "If quotes in this file are ordinary text, set data.csv.quote to none."


def refuse_ragged_rows(layout: Layout) -> None:
    """A short row may have lost a field anywhere, and a long one gained it anywhere."""
    width = len(layout.names)
    for row, record in enumerate(layout.records()):
        if len(record.fields) < width or any(record.fields[width:]):
            raise InvarianceError(_ragged(layout, record, first=row == 0))


def _ragged(layout: Layout, record: Record, *, first: bool) -> str:
    width = len(layout.names)
    if record.last_line > record.line:
        return f"the quote that opens on line {record.line} runs on to line {record.last_line}. Close it. {_NO_QUOTING}"
    if record.extent > width:
        count, advice = record.extent, "Put a field that holds the delimiter, or a decimal comma, in quotes."
    else:
        count, advice = len(record.fields), "Give an empty cell its delimiter too, or remove the line if it is no row."
    if first:
        advice += " If the table starts lower, set data.csv.skip_rows; if it is split wrongly, data.csv.delimiter."
    return (
        f"line {record.line} has {plural(count, 'field')}, and the table has {plural(width, 'column')} "
        f"split at {layout.delimiter!r}. {advice}"
    )


def refuse_open_quote(layout: Layout) -> NoReturn:
    last = max((record.line for record in layout.records()), default=layout.skipped + 1)
    raise InvarianceError(f"the quote that opens on line {last} never closes. Close it. {_NO_QUOTING}")


def refuse_repeated_header(layout: Layout, columns: Mapping[int, Split]) -> None:
    """As in files that were joined end to end."""
    if len(columns) < max(2, len(layout.names)):
        return
    repeats: Array = np.ones(len(columns[0][0]), bool)
    for index, (codes, texts) in columns.items():
        name = folded(layout.names[index])
        same = [len(text) <= len(name) + 1 and folded(text.removeprefix("\ufeff")) == name for text in texts]
        if not (repeats := repeats & np.array(same, bool)[codes]).any():
            return
    raise InvarianceError(f"line {layout.record(int(repeats.argmax())).line} is the header again. Remove it.")


def refuse_swallowed_rows(layout: Layout, columns: Mapping[int, Split]) -> None:
    """Two bare quotes make one valid field of all the rows between them. Its lines then start and end as rows do."""
    last = len(layout.names) - 1
    known = {edge: set(columns[edge][1]) for edge in (0, last) if edge in columns}

    def belongs(field: str, edge: int) -> bool:
        if edge not in columns or (is_number(columns[edge][1][0]) and len(known[edge]) > 20):
            return is_number(field.strip())
        return field.strip() in known[edge] or (len(known[edge]) == len(columns[edge][0]) and is_number(field.strip()))

    def holds_rows(text: str, index: int) -> bool:
        lines = [line.split(layout.delimiter) for line in text.split("\n") if line]
        ends = index == last or all(len(line) > last - index and belongs(line[-1], last) for line in lines[:-1])
        starts = index == 0 or all(len(line) > index and belongs(line[0], 0) for line in lines[1:])
        return len(lines) > 1 and ends and starts

    for index, (codes, texts) in columns.items():
        for code, text in enumerate(texts if last else ()):
            if "\n" in text and holds_rows(text, index):
                record = layout.record(int((codes == code).argmax()))
                raise InvarianceError(
                    f"the quote that opens on line {record.line} takes in what look like the rows up to line "
                    f"{record.last_line}. {_NO_QUOTING} If it is one field, set data.csv.quote to '\"'."
                )
