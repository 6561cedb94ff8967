"""What a training record must say before anyone could act on it. Other facts may stand beside these."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from pytest_invariance._support.wording import nearest, quoted, shortened
from pytest_invariance.engine.lineage.record import TrainingRecord
from pytest_invariance.schema.fields import as_list, as_number, as_number_or_percent, as_share
from pytest_invariance.schema.yaml import place_of, written

_MISSPELT = 0.85


class Fact(NamedTuple):
    holds: Callable[[Any], bool]
    meaning: str


def _whole(value: Any) -> bool:
    return as_number(value) >= 0 and value % 1 == 0


def _words(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _mapping(value: Any) -> bool:
    return isinstance(value, dict)


def _each(holds: Callable[[Any], bool]) -> Callable[[Any], bool]:
    """One value, or one for each layer or parameter group."""

    def all_hold(value: Any) -> bool:
        values = list(value.values()) if isinstance(value, dict) else as_list(value)
        return bool(values) and all(map(holds, values))

    return all_hold


def _described(value: Any) -> bool:
    return _words(value) or (isinstance(value, dict | list) and bool(value))


_STRENGTH = {"strength": Fact(_each(lambda value: as_number_or_percent(value) >= 0), "a number from 0 up")}
_TIMING = dict.fromkeys(["from_step", "until_step"], Fact(_whole, "a step's number"))
_REQUIRED = {"tuning_trials": Fact(_whole, "the number of tries against the validation set")}
_OPTIONAL = {
    "seed": Fact(lambda value: not isinstance(value, dict | list), "one value"),
    "optimizer": Fact(_described, "a mapping such as {name: AdamW, lr: 1e-3}"),
    "loss": Fact(_mapping, "a mapping such as {train: 0.31, validation: 0.34}"),
    "selected_on": Fact(_words, "the path or the hash of the data that chose the checkpoint"),
    "regularizers": Fact(_mapping, "a mapping from each regulariser's name to its settings"),
}
_LOSSES = dict.fromkeys(["train", "validation"], Fact(lambda value: as_number(value) is not None, "a finite number"))
_REGULARIZERS = {
    "weight_decay": {
        **_STRENGTH,
        "rule": Fact(_each(lambda value: value in ("decoupled", "l2")), "`decoupled` or `l2`, which differ under Adam"),
        "excludes": Fact(lambda value: all(map(_words, as_list(value))), "the parameters that it spares, or []"),
        "schedule": Fact(_described, "how it changed during training, such as `constant`"),
    },
    "dropout": {"drop_probability": Fact(_each(lambda value: as_share(value) < 1), "the chance to drop, under 1")},
    "early_stopping": {
        "monitor": Fact(_words, "the metric that it watched"),
        "patience": Fact(_whole, "how many evaluations it waited"),
        "keep": Fact(_words, "which checkpoint it kept, such as `best` or `last`"),
    },
    "augmentation": {
        "transforms": Fact(_described, "a list of what it did to the inputs"),
        "approved_by": Fact(_each(_words), "who says that these edits keep the label"),
    },
}


def faults_of(record: TrainingRecord) -> list[str]:
    """All of them, each with its line."""
    return [
        f"{place_of(record.keys, *path) or record.place}: {'.'.join(map(str, path))} {fault}"
        for path, fault in _faults(record.keys)
    ]


Faults = Iterator[tuple[tuple[Any, ...], str]]


def _faults(keys: dict[Any, Any]) -> Faults:
    yield from _in_section(keys, (), _REQUIRED, _OPTIONAL)
    loss, optimizer, regularizers = (_section(keys, key) for key in ("loss", "optimizer", "regularizers"))
    yield from _in_section(loss, ("loss",), {}, _LOSSES)
    for path, section in [((), keys), (("optimizer",), optimizer)]:
        for name in _REGULARIZERS:
            if section.get(name) and name not in regularizers:
                yield (*path, name), f"belongs under `regularizers`, with its {', '.join(_REGULARIZERS[name])}."
    yield from _misspelt(regularizers, ("regularizers",), _REGULARIZERS)
    for name, settings in regularizers.items():
        path, required = ("regularizers", name), _REGULARIZERS.get(name, _STRENGTH)
        if not isinstance(settings, dict):
            yield path, f"should be a mapping with {', '.join(required)}, not {shortened(written(settings))}."
            continue
        yield from _in_section(settings, path, required, _TIMING)
        with suppress(ValueError):
            if as_number(settings.get("from_step")) > as_number(settings.get("until_step")):
                yield (*path, "from_step"), "is after its until_step, so it never acted."


def _section(keys: dict[Any, Any], key: str) -> dict[Any, Any]:
    return keys[key] if isinstance(keys.get(key), dict) else {}


def _in_section(
    keys: dict[Any, Any], path: tuple[Any, ...], required: dict[str, Fact], optional: dict[str, Fact]
) -> Faults:
    yield from _misspelt(keys, path, {**required, **optional})
    for key, fact in {**required, **optional}.items():
        if keys.get(key) is None:
            if key in required:
                yield (*path, key), f"is missing. Give {fact.meaning}."
        elif not _holds(fact, keys[key]):
            yield (*path, key), f"should be {fact.meaning}, not {shortened(written(keys[key]))}."


def _holds(fact: Fact, value: Any) -> bool:
    try:
        return fact.holds(value)
    except ValueError:
        return False


def _misspelt(keys: dict[Any, Any], path: tuple[Any, ...], known: Iterable[str]) -> Faults:
    """Passing over `regularisers` as one more fact would leave all that is under it unjudged."""
    absent = [name for name in known if name not in keys]
    for key in keys:
        if guess := nearest(key, absent, _MISSPELT):
            yield (*path, key), f"would not be judged. Did you mean {quoted(guess)}?"
