"""Two texts, with the words in which they differ marked."""

from __future__ import annotations

import re
from itertools import groupby
from typing import NamedTuple

from pytest_invariance._support.wording import shortened
from pytest_invariance.report.figures import printable

# Each Chinese or Japanese character is a word.
_LETTERS = r'(?:[^\s.,;:!?"()\u3000-\u9fff]|(?<=\d)[.,:](?=\d))+'
_WORD_OR_SPACE = re.compile(rf"{_LETTERS}|.", re.DOTALL)
_LONGEST_TEXT = 6_100
_LONGEST_PIECE = 360
_MOST_PIECES = 80


class Piece(NamedTuple):
    text: str
    changed: bool = False


def piece(text: str, changed: bool = False) -> Piece:
    half = _LONGEST_PIECE // 2
    return Piece(printable(text if len(text) <= _LONGEST_PIECE else f"{text[:half]} [...] {text[-half:]}"), changed)


def word_diff(old: str, new: str) -> tuple[list[Piece], list[Piece]]:
    from rapidfuzz.distance import Levenshtein

    a, b = (_WORD_OR_SPACE.findall(shortened(text, _LONGEST_TEXT)) for text in (old, new))
    before, after = [], []
    for tag, i, j, k, m in Levenshtein.opcodes(a, b).as_list():
        between_changes = a[i:j] == [" "] and (i or k) and (j, m) != (len(a), len(b))
        changed = tag != "equal" or bool(between_changes)
        before.append(Piece("".join(a[i:j]), changed))
        after.append(Piece("".join(b[k:m]), changed))
    return _pieces(before), _pieces(after)


def _pieces(parts: list[Piece]) -> list[Piece]:
    alike = groupby((part for part in parts if part.text), key=lambda part: part.changed)
    pieces = [piece("".join(part.text for part in run), changed) for changed, run in alike]
    return [*pieces[:_MOST_PIECES], Piece(" ...")] if pieces[_MOST_PIECES:] else pieces
