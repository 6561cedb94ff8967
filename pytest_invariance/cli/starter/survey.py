"""Proposes a contract's `data` from a look at the file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pytest_invariance.columns import Column
from pytest_invariance.errors import InvarianceError, listed, unknown
from pytest_invariance.fields import File
from pytest_invariance.lazy import np
from pytest_invariance.loaders.data.spec import DataSpec
from pytest_invariance.registry import Registry, first_to_accept

_LABEL_NAMES = ("label", "labels", "target", "y", "y_true", "y_test", "class", "outcome")
_ENDINGS = {
    **dict.fromkeys([".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"], "image"),
    **dict.fromkeys([".wav", ".flac", ".ogg", ".mp3"], "audio"),
    ".txt": "text",
}
_LOOKED_AT = 200


def data_keys(
    path: Path, registry: Registry, label: str | None, input_: str | None, type_: str | None
) -> dict[str, Any]:
    """The keys beside `path`. The arguments are what the user said, which is never second-guessed."""
    if path.is_dir():
        found = type_ or _type_by_ending(str(file) for file in path.rglob("*") if file.suffix.lower() in _ENDINGS)
        if not found:
            raise InvarianceError(f"{path} holds no images, audio or texts. Name a table, or say --type.")
        return {"type": found}
    spec = DataSpec.model_construct(path=File(str(path)))
    columns = first_to_accept(registry.data_formats, spec).read(spec, []).columns
    for name in (label, input_):
        if name and name not in columns:
            raise InvarianceError(f"{path}: {unknown('column', name, columns)}")
    types = {name: _type_of(column) for name, column in columns.items()}
    label = _label_among([name for name in columns if name != input_], types) if label is None else label or None
    others = [name for name in columns if name != label]
    special = [name for name in others if types[name]]
    if not input_ and (len(special) == 1 or (type_ and len(others) == 1)):
        input_ = (special or others)[0]
    if not input_ and [types[name] for name in special] == ["text", "text"]:
        return {"inputs": dict.fromkeys(special, "text"), "label": label}
    if not input_ and (special or type_):
        raise InvarianceError(f"{path}: say which column the model reads, with --input: {listed(special or others)}.")
    if not input_:
        return {"label": label}
    numeric = columns[input_].dtype.kind in "iuf"
    return {
        "input": input_,
        "type": type_ or types[input_] or ("array" if numeric else "text"),
        "label": label,
    } | _layout(columns[input_], type_ or types[input_])


def _label_among(names: list[str], types: dict[str, str | None]) -> str | None:
    """By its name, or else a table's last plain column."""
    named = (name for wanted in _LABEL_NAMES for name in names if name.casefold() == wanted)
    last = [name for name in names if not types[name]][-1:] if len(types) > 1 else []
    return next(named, None) or next(iter(last), None)


def _type_by_ending(names: Iterable[str]) -> str | None:
    counts = Counter(_ENDINGS.get(Path(name).suffix.lower()) for name in names)
    return counts.most_common(1)[0][0] if counts else None


def _type_of(column: Column) -> str | None:
    """None for a plain cell."""
    shape = np.shape(column[0])
    if shape not in ((), (1,)):
        pictured = (len(shape) == 2 and min(shape) >= 8) or (len(shape) == 3 and min(shape) in (1, 3))
        return "image" if pictured else "array"
    texts = [value for value in column[:_LOOKED_AT] if isinstance(value, str)]
    if not texts:
        return None
    if (of_files := _type_by_ending(texts)) in ("image", "audio"):
        return of_files
    wordy = np.mean([len(text.split()) >= 3 or len(text) > 30 for text in texts]) > 0.5
    return "text" if wordy and len(set(texts)) > len(texts) / 3 else None


def _layout(column: Column, type_: str | None) -> dict[str, Any]:
    if type_ != "image" or column.ndim < 3:
        return {}
    keys: dict[str, Any] = {"channels": "last"} if column.ndim == 4 and column.shape[1] not in (1, 3) else {}
    low, high = float(column.min()), float(column.max())
    return keys if column.dtype == np.uint8 or (low >= 0 and high <= 1) else keys | {"range": [low, high]}
