"""YAML values that remember where they were written."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any

from pytest_invariance.errors import Place

_BARE = re.compile(r"[^\W\d]([\w./-]|:\w)*|\d+(\.\d+)?%")


class Text(str):
    place: Place


class Items(list[Any]):
    def __init__(self) -> None:
        super().__init__()
        self.places: dict[Any, Place | None] = {}


class Keys(dict[Any, Any]):
    def __init__(self, *sources: dict[Any, Any], without: Iterable[Any] = ()) -> None:
        """Later sources override earlier ones, and every key keeps its place."""
        super().__init__()
        self.places: dict[Any, Place | None] = {}
        left_out = set(without)
        for source in sources:
            for key, value in source.items():
                if key not in left_out:
                    self.put(key, value, place_of(source, key))

    def put(self, key: Any, value: Any, place: Place | None) -> Keys:
        self[key], self.places[key] = value, place
        return self


def place_of(value: Any, *path: Any) -> Place | None:
    """The place of the deepest step of `path` that exists in `value`."""
    place: Place | None = getattr(value, "place", None)
    for step in path:
        if step not in getattr(value, "places", ()):
            break
        place, value = value.places[step] or place, value[step]
    return place


def plain(value: Any) -> Any:
    """The same value in built-in types, fit to hand to the user's code."""
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return "".join(value) if isinstance(value, Text) else value


def written(value: Any) -> str:
    """A value on one line, as a contract would write it."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{written(key)}: {written(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(written, value)) + "]"
    if isinstance(value, str) and _BARE.fullmatch(value) and value.lower() not in {"true", "false", "null"}:
        return str(value)
    return json.dumps(value, ensure_ascii=False, default=str)
