"""What a scan may say of a row's contents, and the names of its checks."""

from __future__ import annotations

import re
from typing import Any

from pytest_invariance._support.redaction import REDACTED, unless_redacted


def slug(*words: str) -> str:
    return re.sub(r"\W+", "-", " ".join(words).lower()).strip("-")[:60]


def shown(value: Any) -> Any:
    return unless_redacted(lambda: value, REDACTED)


def transform_of(check: dict[str, Any]) -> str:
    edit = check["nuisance"]
    return edit if isinstance(edit, str) else next(iter(edit))
