"""The word lists of the text transforms. They decide users' verdicts, so any change to one is a breaking change."""

from __future__ import annotations

import tomllib
from functools import cache
from importlib import resources


@cache
def word_list(name: str) -> tuple[str, ...]:
    lists = tomllib.loads(resources.files(__package__).joinpath("lists.toml").read_text("utf-8"))
    return tuple(entry.strip() for entry in lists[name].split(","))
