"""Batches that are arrays, or mappings, tuples and lists of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pytest_invariance._support.lazy import is_tensor, np, pd, torch
from pytest_invariance.data.columns import stacked


def mapped(function: Callable[..., Any], *values: Any) -> Any:
    """Calls `function` on the leaves that values of one structure have in the same place."""
    first = values[0]
    if isinstance(first, Mapping):
        return {key: mapped(function, *(value[key] for value in values)) for key in first}
    if isinstance(first, tuple | list):
        parts = [mapped(function, *items) for items in zip(*values, strict=True)]
        return getattr(first, "_make", tuple if isinstance(first, tuple) else list)(parts)
    return function(*values)


def split_rows(inputs: Any) -> list[Any]:
    """A batch's rows. That of a table, or of several inputs, is a dict."""
    if isinstance(inputs, pd.DataFrame):
        return list(inputs.to_dict("records"))
    if isinstance(inputs, Mapping):
        return [dict(zip(inputs, row, strict=True)) for row in zip(*inputs.values(), strict=True)]
    return list(inputs)


def collated(rows: Sequence[Any]) -> Any:
    """The rows stacked into a batch, key by key or position by position. Rows of unequal shape stay a list."""
    first = rows[0]
    if isinstance(first, Mapping):
        return {key: collated([row[key] for row in rows]) for key in first}
    if isinstance(first, tuple):
        return tuple(collated(items) for items in zip(*rows, strict=True))
    if is_tensor(first):
        return torch.stack(list(rows)) if len({row.shape for row in rows}) == 1 else list(rows)
    if isinstance(first, np.ndarray | np.number | list | int | float):
        batch = stacked(rows)
        return list(batch) if batch.dtype == object else batch
    return list(rows)


def in_sized_batches(run: Callable[[Any], Any], inputs: Any, fewest: int, most: int | None) -> Any:
    """Runs a graph that takes only some batch sizes. A short batch is filled with its last row."""
    lengths: list[int] = []
    mapped(lambda leaf: lengths.extend(getattr(leaf, "shape", ())[:1]), inputs)
    count = lengths[0] if lengths else fewest
    size = min(max(count, fewest), most or max(count, fewest))
    if size == count:
        return run(inputs)

    def part(start: int) -> Any:
        rows = np.minimum(np.arange(start, start + size), count - 1)
        return mapped(lambda leaf: leaf[rows] if getattr(leaf, "shape", ())[:1] == (count,) else leaf, inputs)

    def join(*parts: Any) -> Any:
        # An output with another number of rows is left whole, for the engine to refuse.
        if getattr(parts[0], "shape", ())[:1] != (size,):
            return stacked(parts) if size == 1 else parts[0]
        return (torch.cat(parts) if is_tensor(parts[0]) else np.concatenate(parts))[:count]

    return mapped(join, *(run(part(start)) for start in range(0, count, size)))
