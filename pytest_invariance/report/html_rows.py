"""One row before and after, as a page shows it: word diffs, pictures, sound and plots."""

from __future__ import annotations

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from pytest_invariance.errors import shortened
from pytest_invariance.report.figures import printable
from pytest_invariance.report.html_charts import Chart, Scale
from pytest_invariance.results.counterexample import Counterexample
from pytest_invariance.results.shown import InputChange, ShownInput, ShownOutput
from pytest_invariance.results.verdict import Example

# Chinese and Japanese have no spaces, so there each character is a word.
_WORD = re.compile(r"[\u3000-\u9fff]|[^\s\u3000-\u9fff]+|\s+")
# Never SVG, which is a document and may hold links.
_MEDIA = re.compile(r"data:(image/(png|jpeg|webp|gif)|audio/(wav|x-wav|flac|ogg|mpeg));base64,[A-Za-z0-9+/]+={0,2}")
_MEDIA_BYTES = 12_000_000
_MOST_INPUTS = 24
_LONGEST_TEXT = 6_100
_LONGEST_PIECE = 360
_MOST_PIECES = 80
_MOST_COMPARISONS = 250_000
_FEWEST_WORDS_TO_DIFF = 5
_MOST_CHANNELS = 3
_MOST_STEPS = 600


class Piece(NamedTuple):
    text: str
    changed: bool = False


class InputView(NamedTuple):
    column: str | None
    """None where there is only one input, which needs no name."""
    shown: ShownInput
    pieces: list[Piece]


class Side(NamedTuple):
    name: str
    inputs: list[InputView]
    output: ShownOutput
    pieces: list[Piece]


class RowView(NamedTuple):
    context: list[InputView]
    """The inputs that are the same on every side."""
    charts: list[Chart]
    sides: list[Side]

    @property
    def pictured(self) -> bool:
        return any(view.shown.image for side in self.sides for view in side.inputs)


class Media:
    """Admits a page's pictures and clips. A JSON report may come from anywhere, so only plain data gets in."""

    def __init__(self) -> None:
        self._room = _MEDIA_BYTES
        self.left_out = 0

    def admit(self, uri: str | None) -> str | None:
        if uri and len(uri) <= self._room and _MEDIA.fullmatch(uri):
            self._room -= len(uri)
            return uri
        self.left_out += bool(uri)
        return None


def word_diff(old: str, new: str) -> tuple[list[Piece], list[Piece]]:
    a, b = (_WORD.findall(shortened(text, _LONGEST_TEXT)) for text in (old, new))
    pieces: tuple[list[Piece], list[Piece]] = [], []
    for changed, *runs in _runs(a, b):
        for side, words in zip(pieces, runs, strict=True):
            if words:
                side.append(_piece("".join(words), changed))
    before, after = ([*side[:_MOST_PIECES], Piece(" ...")] if side[_MOST_PIECES:] else side for side in pieces)
    return before, after


def _runs(a: list[str], b: list[str]) -> Iterator[tuple[bool, list[str], list[str]]]:
    """The shared ends are set aside first: matching takes time by the product of the lengths."""
    start = _shared(a, b)
    end = _shared(a[start:][::-1], b[start:][::-1])
    old, new = a[start : len(a) - end], b[start : len(b) - end]
    yield False, a[:start], b[:start]
    matcher = SequenceMatcher(str.isspace, old, new, autojunk=len(old) * len(new) > _MOST_COMPARISONS)
    yield from ((tag != "equal", old[i:j], new[k:m]) for tag, i, j, k, m in matcher.get_opcodes())
    yield False, a[len(a) - end :], b[len(b) - end :]


def _shared(a: list[str], b: list[str]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _piece(text: str, changed: bool = False) -> Piece:
    half = _LONGEST_PIECE // 2
    return Piece(printable(text if len(text) <= _LONGEST_PIECE else f"{text[:half]} [...] {text[-half:]}"), changed)


def row_view(row: Example | Counterexample) -> RowView:
    inputs = row.inputs[:_MOST_INPUTS]
    named = len(inputs) > 1 or any(change.type == "table" for change in inputs)
    context, old, new = [], [], []
    for change in inputs:
        column, after = change.column if named else None, change.after or change.before
        was, now = word_diff(change.before.text, after.text)
        if change.after or change.before.image:
            old.append(InputView(column, change.before, was))
            new.append(InputView(column, after, now))
        else:
            context.append(InputView(column, change.before, was))
    charts = [chart for change in inputs for chart in _series_charts(change)]
    return RowView(context, charts, list(_sides(row, old, new)))


def _sides(row: Example | Counterexample, old: list[InputView], new: list[InputView]) -> Iterator[Side]:
    if row.before is None:
        return
    was, now = [_piece(row.before.text)], [_piece(row.after.text)] if row.after else []
    if row.after and len(row.before.text.split()) >= _FEWEST_WORDS_TO_DIFF:
        was, now = word_diff(row.before.text, row.after.text)
    yield Side("before" if row.after else "model", old, row.before, was)
    if row.after:
        yield Side("after", new, row.after, now)
    for name in ("expected", "baseline"):
        if output := getattr(row, name, None):
            drawn = output.boxes or output.points or output.mask
            yield Side(name, [view for view in new if drawn and view.shown.image], output, [_piece(output.text)])


def _series_charts(change: InputChange) -> Iterator[Chart]:
    before, after = change.before.series or [], (change.after and change.after.series) or []
    for index, channel in enumerate(before[:_MOST_CHANNELS]):
        lines = {"reference": channel, "curve": after[index]} if after[index:] else {"curve": channel}
        lines = {style: values[:_MOST_STEPS] for style, values in lines.items()}
        x = Scale(0, max(2, *map(len, lines.values())) - 1)
        y = Scale.around(value for values in lines.values() for value in values)
        which = f", channel {index}" if before[1:] else ""
        description = f"{change.column}{which}{': before (dashed) and after' if after[index:] else ''}"
        chart = Chart(description, x, y, "", [], y.ticks(), width=560, height=130)
        for style, values in lines.items():
            chart.add_line(style, enumerate(values))
        yield chart
