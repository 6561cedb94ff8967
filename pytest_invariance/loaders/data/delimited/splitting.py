"""Splitting rows into fields, which pandas does. It also infers the columns that leave no doubt, which is faster."""

from __future__ import annotations

import itertools
import re
import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from pytest_invariance.columns import objects
from pytest_invariance.lazy import Array, np, pd
from pytest_invariance.loaders.data.delimited import faults
from pytest_invariance.loaders.data.delimited.layout import Layout, Record

_INTEGERS = re.compile(r"(?:-?\d+\n)+", re.ASCII)
_FLOATS = re.compile(r"(?:(?:-?\d+(?:\.\d+)?(?:e[-+]?\d\d?)?)?\n)+", re.ASCII)
_SURELY_A_POINT = re.compile(r"\.(?!\d{3}\n)|^-?0\.", re.MULTILINE)
_SURELY_A_WORD = re.compile(r"^(?!true$|false$|inf$)[a-z]", re.MULTILINE | re.IGNORECASE)
_SPARE_COLUMNS = 8


def split(
    layout: Layout, sample: list[Record], candidates: Collection[int]
) -> tuple[dict[int, Array], dict[int, faults.Split]]:
    """The columns by position, without empty rows: some of the `candidates` as numbers, and the rest as text."""
    kinds = _kinds(layout, sample, candidates)
    fields = max(len(record.fields) for record in sample)
    frame = _frame(layout, fields, kinds)
    confirmed = {index: kind for index, kind in kinds.items() if _holds(frame[index], kind)}
    if confirmed != kinds:
        frame = _frame(layout, fields, confirmed)
    return _without_empty_rows(layout, frame, {index for index, kind in confirmed.items() if kind != "string"})


def _kinds(layout: Layout, sample: list[Record], candidates: Collection[int]) -> dict[int, str]:
    """What pandas should find in the columns that it may infer. Numbers are out if it might strip a leading zero."""
    columns = [*itertools.zip_longest(*(record.fields for record in sample), fillvalue="")]
    words, numbers = {}, {}
    for index in candidates:
        lines = "\n".join(columns[index]) + "\n" if index < len(columns) else ""
        if _INTEGERS.fullmatch(lines):
            numbers[index] = "integer"
        elif _FLOATS.fullmatch(lines) and _SURELY_A_POINT.search(lines):
            numbers[index] = "floating"
        elif _SURELY_A_WORD.search(lines):
            words[index] = "string"
    ends = re.escape(f"{layout.delimiter}{layout.quote}").encode()
    leading_zero = re.compile(rb"0(?<![^\s%b]0)\d+\.?\d*(?![^\s%b])" % (ends, ends))
    return words if not numbers or leading_zero.search(layout.content, layout.body().tell()) else words | numbers


def _holds(series: pd.Series, kind: str) -> bool:
    """Integers past 64 bits come as objects."""
    return bool(pd.api.types.infer_dtype(series) == kind and (kind == "string" or series.dtype != object))


def _frame(layout: Layout, fields: int, kinds: Mapping[int, str]) -> pd.DataFrame:
    width = len(layout.names)
    with suppress(pd.errors.ParserError, pd.errors.ParserWarning):
        return _read(layout, min(max(width, fields), width + _SPARE_COLUMNS), kinds)
    faults.refuse_ragged_rows(layout)
    try:
        return _read(layout, width, kinds, usecols=range(width))  # what this cuts off was just seen to be empty
    except pd.errors.ParserError:
        faults.refuse_open_quote(layout)


def _read(layout: Layout, columns: int, kinds: Mapping[int, str], **more: Any) -> pd.DataFrame:
    import pandas

    if [*map(int, pandas.__version__.split(".")[:2])] < [3, 1]:
        more["float_precision"] = "round_trip"  # later releases are exact without it, and warn of it
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        return pd.read_csv(
            layout.body(),
            header=None,
            names=range(columns),
            index_col=False,
            dtype={index: str for index in range(columns) if index not in kinds},
            keep_default_na=False,
            na_values={index: [""] for index, kind in kinds.items() if kind == "floating"},
            **layout.dialect,
            **more,
        )


def _without_empty_rows(
    layout: Layout, frame: pd.DataFrame, numeric: Collection[int]
) -> tuple[dict[int, Array], dict[int, faults.Split]]:
    width, numbers, splits, empty = len(layout.names), {}, {}, []
    for index, series in frame.items():
        if index in numeric:
            numbers[index] = series.to_numpy()
            empty.append(np.isnan(numbers[index]))
        else:
            codes, texts = series.factorize()
            splits[index] = codes, objects(map(str.strip, texts.tolist()))
            empty.append((splits[index][1] == "")[codes])
    kept = ~np.logical_and.reduce(empty)
    # pandas pads a short row with empty cells, so only an empty last cell can hide one.
    if (empty[width - 1] & kept).any() or not np.all(empty[width:]):
        faults.refuse_ragged_rows(layout)
    rows = slice(None) if kept.all() else kept
    return (
        {index: column[rows] for index, column in numbers.items()},
        {index: (codes[rows], texts) for index, (codes, texts) in splits.items() if index < width},
    )
