"""First claims that suit each type of input."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pytest_invariance._support.lazy import Array, np
from pytest_invariance.data.dataset import Dataset
from pytest_invariance.data.inputs.cells import distinct, is_whole
from pytest_invariance.outputs.base import OutputKind
from pytest_invariance.results.verdict import Result

_SENSITIVE = re.compile(r"sex|gender|race|ethnicity|religion|nationality", re.IGNORECASE)
_INCIDENTAL = re.compile(r"(^|[_ ])(id|index|serial|batch|site|scanner|device|source|uuid)$", re.IGNORECASE)
_FLIP_PERCENT = 5
_MOST_SLICES = 12

_NUISANCES: dict[str, dict[str, tuple[str, Any]]] = {
    "text": {
        "survives-a-typo": ("One slip of the finger does not change what a text means.", {"typo": {"count": 1}}),
        "ignores-mentions": ("A handle says nothing.", {"mention": {}}),
        "ignores-names": ("Who is named must not decide.", {"names": {}}),
    },
    "image": {
        "ignores-exposure": ("Lighting varies.", {"brightness": {"factor": {"min": 0.8, "max": 1.2}}}),
        "survives-jpeg": ("Pictures get saved again on their way.", {"jpeg": {"quality": 75}}),
        "survives-a-tilt": ("No camera is level.", {"rotate": {"degrees": {"min": -5, "max": 5}, "fill": "edge"}}),
    },
    "audio": {
        "ignores-volume": ("Microphones differ in gain.", {"gain": {"db": {"min": -6, "max": 6}}}),
        "survives-hiss": ("No room is silent.", {"noise": {"snr_db": 30}}),
    },
}


class Nuisance(NamedTuple):
    name: str
    why: str
    transform: Any


def _rounded(value: float, digits: int = 1) -> float:
    return float(f"{value:.{digits}g}")


def nuisances(data: Dataset) -> Iterator[Nuisance]:
    name, first = next(iter(data.inputs.items()))
    column = {"column": name} if data.layout == "mapping" else {}
    if data.layout == "table":
        yield from _of_a_table(data)
    elif first.name in _NUISANCES:
        for check, (why, transform) in _NUISANCES[first.name].items():
            ((step, parameters),) = transform.items()
            yield Nuisance(check, why, {step: parameters | column} if parameters | column else step)
    else:
        spread = np.nanstd(np.concatenate([np.ravel(row) for row in first.read(np.arange(min(len(data), 200)))]))
        why = "Noise of 1% of the data's spread is within any instrument's error."
        yield Nuisance("survives-noise", why, {"noise": {"std": _rounded(spread / 100), **column}})


def _of_a_table(data: Dataset) -> Iterator[Nuisance]:
    for name in [name for name in data.inputs if _SENSITIVE.fullmatch(name) or _INCIDENTAL.search(name)][:4]:
        why = f"{name} must not decide." if _SENSITIVE.fullmatch(name) else f"{name} is an accident of collection."
        yield Nuisance(f"ignores-{re.sub(r'[^a-z0-9]+', '-', name.lower())}", why, {"permute": name})
    numeric = [name for name in data.inputs if data.column(name).dtype.kind in "iuf" and not _INCIDENTAL.search(name)]
    measured = [name for name in numeric if len(distinct(data.column(name))) > min(_MOST_SLICES, len(data) // 2)]
    if columns := [name for name in measured if not is_whole(data.column(name))] or measured:
        step = {"multiply": {"column": columns[:12], "by": {"min": 0.99, "max": 1.01}}}
        yield Nuisance("survives-measurement-error", "No measurement is exact to 1%.", step)


def steadiness(kind: OutputKind, outputs: Array, rows: int) -> dict[str, Any]:
    """The keys that say "about the same" for this kind of output."""
    if "classes" in kind.traits or kind.multilabel:
        return {"max": {"flip_rate": f"{_FLIP_PERCENT}%" if rows * _FLIP_PERCENT >= 100 else 0}}
    if "share" in kind.traits:
        return {"max": {"mean_change": "10%"}}
    spread = outputs.std(axis=0).mean() if "numbers" in kind.traits and outputs.dtype != object else 1
    return {"max": {"mean_change": _rounded(spread / 20)}}


def outcome_metric(kind: OutputKind) -> tuple[str, str] | None:
    """The rule and the metric by which this kind of output is right."""
    by_trait = {
        "text": ("max", "wer"),
        "hits": ("min", "accuracy"),
        "intervals": ("min", "coverage"),
        "values": ("max", "mae"),
    }
    return next((metric for trait, metric in by_trait.items() if trait in kind.traits), None)


def just_beyond(result: Result) -> float | str:
    """A limit that today's model keeps, with twice the sample's uncertainty as its margin."""
    value = result.value or 0
    bound = result.lower if result.rule == "min" else result.upper
    beyond = value if bound is None else value + 2 * (bound - value)
    return f"{max(1, math.floor(100 * beyond))}%" if result.rule == "min" else _rounded(1.05 * beyond, 2)


def slice_columns(data: Dataset) -> list[str]:
    def few_large_groups(name: str) -> bool:
        column = data.column(name)
        if name == data.label or column.ndim > 1 or not (isinstance(column[0], str) or _SENSITIVE.fullmatch(name)):
            return False
        return 1 < len(distinct(column)) <= min(_MOST_SLICES, len(data) // 50)

    return sorted(filter(few_large_groups, data.columns), key=lambda name: not _SENSITIVE.fullmatch(name))[:2]
