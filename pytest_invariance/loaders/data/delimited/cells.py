"""From a column's text to its type. Each distinct text is looked at once."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

from pytest_invariance.columns import Column, from_series, objects
from pytest_invariance.errors import InvarianceError, cell, quoted
from pytest_invariance.lazy import Array, np, pd
from pytest_invariance.loaders.data.delimited import dates
from pytest_invariance.loaders.data.delimited.numbers import (
    LEADING_ZERO,
    NUMBER,
    OTHER_MARK,
    WHOLE,
    is_number,
    respelled,
)
from pytest_invariance.loaders.data.in_memory import EXACT_IN_FLOAT
from pytest_invariance.loaders.data.spec import CellType, CsvOptions

_MARKERS = {"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "\\n", "?", "-", "--", "."}
_BOOLEANS = {"true": True, "false": False}
_DECLARED_BOOLEANS = _BOOLEANS | {"yes": True, "no": False, "1": True, "0": False, "t": True, "f": False}


@dataclass(frozen=True)
class Cells:
    """One column as text: row `i` holds `texts[codes[i]]`."""

    name: str
    codes: Array
    texts: Array
    options: CsvOptions
    declared: CellType | None
    strict: bool
    """Whether the contract reads it. If not, a doubtful column stays text and is no error."""
    line_of: Callable[[int], int]

    @cached_property
    def _counts(self) -> Array:
        return np.bincount(self.codes, minlength=len(self.texts))

    @cached_property
    def _empty(self) -> Array:
        return np.asarray(pd.Index(self.texts, dtype=object).isin(["", *self.options.missing]))

    @cached_property
    def _filled(self) -> Array:
        """The texts that must fit, for the column to be numbers, dates or booleans. Elsewhere `NA` is a word."""
        return np.asarray(~self._empty & [len(text) > 4 or text.lower() not in _MARKERS for text in self.texts])

    def _matching(self, match: Callable[[str], object]) -> Array:
        return np.asarray(self._filled & np.fromiter(map(bool, map(match, self.texts)), bool))

    @cached_property
    def _numbers(self) -> dict[str, Array]:
        """Which texts are numbers with each mark. A spread of rows shows a column of words for what it is."""
        filled = self.codes[self._filled[self.codes]]
        if not (self.declared or any(map(is_number, self.texts[filled[:: len(filled) // 200 + 1]]))):
            return dict.fromkeys(NUMBER, np.zeros(len(self.texts), bool))
        return {mark: self._matching(grammar.fullmatch) for mark, grammar in NUMBER.items()}

    @cached_property
    def marks(self) -> list[str]:
        """The decimal marks with which every cell is a number."""
        return [mark for mark, numbers in self._numbers.items() if np.array_equal(numbers, self._filled)]

    def as_text(self) -> Column:
        return from_series(pd.Series(np.where(self._empty, np.nan, self.texts))).take(self.codes)

    def typed(self, delimiter: str, marks_elsewhere: Collection[str]) -> Column:
        if self.declared == "text" or (not self.declared and not self._filled.any() and not self._empty.all()):
            return self.as_text()
        try:
            return self._typed(delimiter, marks_elsewhere)
        except InvarianceError:
            if self.strict or self.declared:
                raise
            return self.as_text()

    def _typed(self, delimiter: str, marks_elsewhere: Collection[str]) -> Column:
        texts = self.texts[self._filled]
        if not len(texts):
            return np.full(len(self.codes), np.nan)
        if self.declared == "boolean" or (not self.declared and all(text.lower() in _BOOLEANS for text in texts)):
            self._require(self._matching(lambda text: text.lower() in _DECLARED_BOOLEANS), "true or false")
            flags = objects(_DECLARED_BOOLEANS[text.lower()] for text in texts)
            return self._spread(flags) if self._has_gaps else self._spread(flags).astype(bool)
        if self.declared in ("number", "integer") or (not self.declared and self._is_numeric):
            return self._as_numbers(self._mark(delimiter, marks_elsewhere))
        return self._as_dates()

    @property
    def _has_gaps(self) -> bool:
        return bool(self._counts[~self._filled].any())

    def _spread(self, values: Array, gap: object = float("nan")) -> Array:
        """A value for each row, from one for each filled text."""
        every = np.full(len(self.texts), gap, values.dtype)
        every[self._filled] = values
        return np.asarray(every[self.codes])

    def _fault(self, texts: Array, problem: str) -> InvarianceError:
        row = int(texts[self.codes].argmax())
        value = cell(self.texts[self.codes[row]])
        return InvarianceError(f"line {self.line_of(row)}, column {self.name}: {value} {problem}")

    @property
    def _keep_as_text(self) -> str:
        return f"To keep the column as it is written, set data.csv.types to {{{self.name}: text}}."

    def _require(self, fitting: Array, what: str, advice: str = "") -> None:
        if (strays := self._filled & ~fitting).any():
            raise self._fault(
                strays,
                f"is not {what}{'' if self.declared else ', as most of the column is'}. Mend it, or list it in "
                f"data.csv.missing if it marks a missing cell. {advice}{self._keep_as_text}",
            )

    def _mostly(self, fitting: Array) -> bool:
        """Whether the rest are slips. Many different words among numbers, as in ticket codes, are not."""
        share = self._counts[fitting].sum() / self._counts[self._filled].sum()
        return bool(share >= 0.95 or (share > 0.5 and np.count_nonzero(self._filled & ~fitting) <= 10))

    @property
    def _is_numeric(self) -> bool:
        numbers = self._numbers["."] | self._numbers[","]
        return self._mostly(numbers) and not any(map(LEADING_ZERO.match, self.texts[numbers]))

    def _mark(self, delimiter: str, elsewhere: Collection[str]) -> str:
        """1.234 and 1,234 are numbers with either mark, so the rest of the file must settle them."""
        if self.options.decimal:
            return self.options.decimal
        if not self.marks:
            return max(NUMBER, key=lambda mark: self._counts[self._numbers[mark]].sum())
        if self.marks == ["."] or (self.marks == [","] and delimiter != ","):
            return self.marks[0]
        marked = self._matching(re.compile("[.,]").search)
        commas = any("," in text for text in self.texts[marked])
        if len(self.marks) == 2:
            plain = not (elsewhere or commas or delimiter == ";")
            if not marked.any() or plain or set(elsewhere) == {"."}:
                return "."
            if set(elsewhere) == {","} and delimiter == ";":
                return ","
        raise self._fault(
            marked, f"has a doubtful decimal mark. Set data.csv.decimal to '.' or ','. {self._keep_as_text}"
        )

    def _as_numbers(self, mark: str) -> Column:
        other = (self._numbers[OTHER_MARK[mark]] & ~self._numbers[mark]).any()
        advice = f"The decimal mark is {mark!r} (data.csv.decimal). " if other else ""
        self._require(self._numbers[mark], "a number", advice)
        texts = respelled(self.texts[self._filled], mark)
        if all(map(WHOLE.fullmatch, texts)):
            return self._as_integers(texts)
        numbers = without_markers(self._spread(objects(texts).astype(float)), self.options)
        if self.declared != "integer":
            return numbers
        whole = np.ones(len(self.texts), bool)
        whole[self.codes[np.isinf(numbers) | (np.trunc(numbers) != numbers) & ~np.isnan(numbers)]] = False
        self._require(whole, "a whole number")
        return from_series(pd.Series(numbers).astype("Int64" if np.isnan(numbers).any() else "int64"))

    def _as_integers(self, texts: list[str]) -> Column:
        """As pandas has them, with gaps as floats, unless that would make two different numbers one."""
        if self.declared == "number":
            return self._spread(objects(texts).astype(float))
        if max(map(len, texts)) > 20:
            return self.as_text()
        numbers = objects(map(int, texts))
        low, high = min(numbers), max(numbers)
        if low >= -(2**63) and high < 2**63:
            dtype = "Int64"
        elif low >= 0 and high < 2**64:
            dtype = "UInt64"
        else:
            return self.as_text()
        if not self._has_gaps:
            return self._spread(numbers.astype(dtype.lower()), 0)
        if self.declared or max(-low, high) > EXACT_IN_FLOAT:
            return pd.array(self._spread(numbers, None), dtype)
        return self._spread(numbers.astype(float))

    def _as_dates(self) -> Column:
        """Dates stay text, as pandas leaves them, but in ISO spelling, which is the one that filters can order."""
        texts, declared = self.texts[self._filled], self.options.date_format
        formats = [*dict.fromkeys(format_ for text in texts[:3] for format_ in dates.formats_of(text))]
        if declared and dates.parsed(texts[:3], declared).notna().any():
            formats = [declared]
        if not self.declared and (not self.strict or formats in ([], [dates.ISO])):
            return self.as_text()
        readings = {format_: dates.parsed(texts, format_) for format_ in formats or [dates.ISO]}
        format_, moments = min(readings.items(), key=lambda reading: reading[1].isna().sum())
        fitting = self._filled.copy()
        fitting[self._filled] = moments.notna()
        if not (self.declared or self._mostly(fitting)):
            return self.as_text()
        spelling = "YYYY-MM-DD" if format_ == dates.ISO else format_
        self._require(fitting, f"a date like {spelling}", "For another spelling, set data.csv.date_format. ")
        for rival, others in readings.items():
            if others.notna().all() and not others.equals(moments):
                fitting[self._filled] = others != moments
                choice = f"{quoted(format_)} or {quoted(rival)}"
                raise self._fault(
                    fitting, f"could be two dates. Set data.csv.date_format to {choice}. {self._keep_as_text}"
                )
        if self.declared:
            rows = self._spread(np.arange(len(texts)), -1)
            return from_series(pd.Series(moments.array.take(rows, allow_fill=True)))
        return from_series(pd.Series(self._spread(dates.iso_texts(moments, timed="%M" in format_))))


def without_markers(numbers: Array, options: CsvOptions) -> Array:
    """A declared marker such as -999 is the same when it is written -999.0."""
    markers = [float(text) for text in respelled(filter(NUMBER["."].fullmatch, options.missing), ".")]
    marked = np.isin(numbers, markers)
    return np.where(marked, np.nan, numbers) if marked.any() else numbers
