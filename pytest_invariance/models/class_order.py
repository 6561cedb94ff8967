"""Matching the classes that a contract lists to those that a model names itself."""

from __future__ import annotations

from collections.abc import Sequence

from pytest_invariance._support.wording import listed, quoted
from pytest_invariance.errors import InvarianceError
from pytest_invariance.schema.fields import class_key

_SHORTEST_ABBREVIATION = 3


def positions(declared: Sequence[str], own: Sequence[str], *, may_reorder: bool) -> list[int] | None:
    """Where each declared class is in the model's output. None where nothing has to move."""
    wanted, found = list(map(class_key, declared)), list(map(class_key, own))
    if may_reorder and wanted != found and sorted(wanted) == sorted(set(found)):
        place = {name: index for index, name in enumerate(found)}
        return [place[name] for name in wanted]
    for index, (name, here) in enumerate(zip(wanted, found, strict=False)):
        if _alike(name, here) and (name == here or name not in found):
            continue
        if (elsewhere := next((at for at, other in enumerate(found) if _alike(name, other)), None)) is not None:
            raise InvarianceError(
                f"`classes` has {quoted(declared[index])} at position {index}, and the model has "
                f"{quoted(own[elsewhere])} at position {elsewhere}. Its own order is {listed(own, quoted)}. "
                "List `classes` in that order, or leave the key out."
            )
    return None


def _alike(first: str, second: str) -> bool:
    """`pos` is `positive`, but `class 1` is not `class 10`."""
    short, long = sorted((first, second), key=len)
    abbreviated = len(short) >= _SHORTEST_ABBREVIATION and short.isalpha() and long.startswith(short)
    return first == second or abbreviated
