"""Outputs that are strings, such as a transcript or a language model's answer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pytest_invariance._support.lazy import Array, np, pd
from pytest_invariance._support.redaction import cell
from pytest_invariance._support.wording import shared_start
from pytest_invariance.data.columns import Column, is_gap, is_missing, objects
from pytest_invariance.errors import InvarianceError
from pytest_invariance.outputs.base import OutputKind
from pytest_invariance.outputs.raw import rows_of
from pytest_invariance.results.shown import ShownOutput
from pytest_invariance.schema.fields import name_of

_MOST_SHOWN = 160
_CONTEXT = 40


def edit_distance(first: Sequence[str], second: Sequence[str]) -> int:
    from rapidfuzz.distance import Levenshtein

    return Levenshtein.distance(first, second)


def _change(observed: str, expected: str) -> float:
    if observed == expected:
        return 0
    first, second = observed.split(), expected.split()
    # Strings that differ only in their spacing are still different answers.
    return max(edit_distance(first, second), 1) / max(len(first), len(second))


class Text(OutputKind):
    """A string, without the spaces at its ends. Its change is the word edit distance over the longer one's length."""

    name = "text"
    traits = frozenset({"decision", "hits", "text", "share"})
    discrete = True

    def read(self, raw: Any, count: int) -> Array:
        if isinstance(raw, list):
            raw = objects(map(_unwrapped, raw))
        texts = rows_of(raw, count)
        texts = texts[:, 0] if texts.shape[1:] == (1,) else texts
        for text in texts:
            if not isinstance(text, str) and not is_gap(text):
                raise InvarianceError(
                    f"it returned {cell(text)} for a row, and `output: text` needs one string. "
                    "Decode it in a `postprocess`, or pick the string with model.select."
                )
        return objects(str(text).strip() if isinstance(text, str) else None for text in texts)

    def invalid(self, outputs: Array) -> Array:
        return is_missing(outputs)

    def empty(self, outputs: Array) -> Array:
        return np.asarray(outputs == "")

    def unanswered(self, outputs: Array) -> Array:
        return self.empty(outputs)

    def change(self, observed: Array, expected: Array) -> Array:
        return np.array([_change(*pair) for pair in zip(observed, expected, strict=True)], float)

    def decide(self, outputs: Array) -> Array:
        return outputs

    def show(self, output: Any, other: Any = None, focus: int | None = None) -> ShownOutput:
        """A long text is cut to where it starts to differ."""
        same = shared_start(output, other or "")
        start = max(0, min(same - _CONTEXT, len(output) - _MOST_SHOWN))
        end = start + _MOST_SHOWN
        lead, trail = "..." if start else "", "..." if end < len(output) else ""
        return ShownOutput(text=f'{lead}"{output[start:end]}"{trail}')

    def read_labels(self, labels: Column) -> Array:
        if labels.ndim > 1 or not all(map(pd.api.types.is_scalar, labels)):
            raise InvarianceError("a label holds several values, and `output: text` needs one string a row.")
        if is_missing(labels).all():
            raise InvarianceError("every label is empty. Name the column of right answers in data.label.")
        return objects("" if is_gap(label) else name_of(label).strip() for label in labels)


def _unwrapped(row: Any) -> Any:
    """A pipeline gives `{"text": ...}` or `[{"generated_text": ...}]` for a row."""
    while isinstance(row, list | Mapping) and len(row) == 1:
        (row,) = row.values() if isinstance(row, Mapping) else row
    return row
