"""Two texts, with the words in which they differ marked."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import groupby
from typing import NamedTuple

from pytest_invariance._support.wording import shared_start, shortened
from pytest_invariance.report.figures import printable

# A word keeps its spaces, or every space would match every other. Each Chinese or Japanese character is a word.
_LETTERS = r'(?:[^\s.,;:!?"()\u3000-\u9fff]|(?<=\d)[.,:](?=\d))+'
_WORD = re.compile(rf"(?:{_LETTERS}|\S)\s*|\s+")
_WORD_OR_SPACE = re.compile(rf"{_LETTERS}|.", re.DOTALL)
_LONGEST_TEXT = 6_100
_LONGEST_PIECE = 360
_MOST_PIECES = 80
_MOST_EQUAL_PAIRS = 150_000


class Piece(NamedTuple):
    text: str
    changed: bool = False


def piece(text: str, changed: bool = False) -> Piece:
    half = _LONGEST_PIECE // 2
    return Piece(printable(text if len(text) <= _LONGEST_PIECE else f"{text[:half]} [...] {text[-half:]}"), changed)


def word_diff(old: str, new: str) -> tuple[list[Piece], list[Piece]]:
    a, b = (_WORD.findall(shortened(text, _LONGEST_TEXT)) for text in (old, new))
    runs = list(_runs(a, b))
    before = [Piece(was, changed) for changed, was, _ in runs]
    after = [Piece(now, changed) for changed, _, now in runs]
    return _pieces(before), _pieces(after)


def _pieces(parts: list[Piece]) -> list[Piece]:
    alike = groupby((part for part in parts if part.text), key=lambda part: part.changed)
    pieces = [piece("".join(part.text for part in run), changed) for changed, run in alike]
    return [*pieces[:_MOST_PIECES], Piece(" ...")] if pieces[_MOST_PIECES:] else pieces


def _runs(a: list[str], b: list[str]) -> Iterator[tuple[bool, str, str]]:
    """Matching takes time by the pairs of equal words, so past a limit it passes over the commonest."""
    counts = Counter(b)
    matcher = SequenceMatcher(None, a, b, autojunk=sum(counts[word] for word in a) > _MOST_EQUAL_PAIRS)
    for _, i, j, k, m in matcher.get_opcodes():
        old, new = (_WORD_OR_SPACE.findall("".join(words)) for words in (a[i:j], b[k:m]))
        start = shared_start(old, new)
        end = shared_start(old[start:][::-1], new[start:][::-1])
        head, tail = "".join(old[:start]), "".join(old[len(old) - end :])
        yield False, head, head
        yield True, "".join(old[start : len(old) - end]), "".join(new[start : len(new) - end])
        yield False, tail, tail
