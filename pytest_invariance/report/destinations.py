"""Where reports may go. A run may take an hour, so a bad path is refused before it starts."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pytest_invariance.errors import InvarianceError, shown_path
from pytest_invariance.results.writing import try_writing

# What `pytest --invariance-json FILE` names when the report's own path was forgotten.
_SOURCES = (".yaml", ".yml", ".py")


def check_destinations(destinations: Mapping[str, Path]) -> None:
    """`destinations` gives each format's path."""
    if len({os.path.realpath(path) for path in destinations.values()}) < len(destinations):
        raise InvarianceError("two reports have the same path. Give each its own.")
    for name, path in destinations.items():
        if path.suffix.lower() in _SOURCES:
            raise InvarianceError(f"the {name} report would overwrite {shown_path(path)}. Name another file.")
        with writing(name, path):
            try_writing(path)


@contextmanager
def writing(name: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvarianceError(f"the {name} report cannot be written to {shown_path(path)}: {error.strerror}.") from None
