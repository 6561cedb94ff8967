"""The ways in which dates are written."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from pytest_invariance.lazy import Array, np, pd

ISO = "ISO8601"
_ISO_START = re.compile(r"\d{4}-\d\d-\d\d")
_MAY_BE_DATE = re.compile(r"(\d{1,4}[-/. ]\w{1,9}[-/. ]|[A-Za-z]{3,9} \d\d?,? )\d[\d:.APMT ]{0,25}", re.IGNORECASE)
_DAYS = (
    *(f"%{a}{mark}%{b}{mark}%{year}" for a, b in ("dm", "md") for mark in "/-" for year in "Yy"),
    *(f"%d{mark}%{month}{mark}%{year}" for mark in " -" for month in "bB" for year in "Yy"),
    *(f"%{month} %d{comma} %Y" for month in "bB" for comma in (",", "")),
    *("%d.%m.%Y", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d"),
)
_TIMES = ("", *(f"{gap}%H:%M{rest}" for gap in " T" for rest in ("", ":%S", ":%S.%f")), " %I:%M %p", " %I:%M:%S %p")


def formats_of(text: str) -> Iterator[str]:
    """Every format in which a text is a date."""
    if _ISO_START.match(text):
        yield ISO
    elif _MAY_BE_DATE.fullmatch(text):
        for format_ in (day + time for day in _DAYS for time in _TIMES if (":" in text) == bool(time)):
            with suppress(ValueError):
                datetime.strptime(text, format_)
                yield format_


def parsed(texts: Array, format_: str) -> pd.DatetimeIndex:
    """NaT where a text is not in the format. Times with offsets are brought to UTC."""
    zoned = "%z" in format_ or (format_ == ISO and re.search(r":.*[-+Z]", texts[0]) is not None)
    return pd.to_datetime(texts, format=format_, errors="coerce", utc=zoned)


def iso_texts(moments: pd.DatetimeIndex, *, timed: bool) -> Array:
    return np.array([moment.isoformat(" ") for moment in moments] if timed else moments.strftime("%Y-%m-%d"), object)
