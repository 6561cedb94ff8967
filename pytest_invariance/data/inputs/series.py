from __future__ import annotations

import math
from typing import Any

from pytest_invariance._support.lazy import Array, np
from pytest_invariance.data.columns import Column
from pytest_invariance.data.inputs.arrays import ArrayInput, first_of
from pytest_invariance.data.inputs.base import InputOptions
from pytest_invariance.errors import InvarianceError
from pytest_invariance.results.shown import ShownInput

_PLOTTED_CHANNELS = 6
_PLOTTED_STEPS = 120


class SeriesInput(ArrayInput):
    """Numbers over time: each row is (steps,), (channels, steps), or (steps, channels) with `channels: last`."""

    name = "series"

    def __init__(self, column: Column, options: InputOptions) -> None:
        super().__init__(column, options)
        if not self.specimens[0].ndim:
            raise InvarianceError(
                "each row is one number, and a series has a whole window in each row. Cut the windows in a function, "
                "and name it in data.load."
            )

    def show(self, value: Any, row: int, *, pictures: bool = True) -> ShownInput:
        value = np.asarray(value)
        text = super().show(value, row).text
        if not value.size:
            return ShownInput(text=text)
        last = self.options.channels == "last" if self.options.channels else self.channels_seem_last
        steps_last = np.moveaxis(value, 0, -1) if last else value
        channels = steps_last.reshape(-1, steps_last.shape[-1]).real.astype(float)
        if value.size > 8:  # the first numbers would not show an edit of another channel, or of later steps
            known = np.isfinite(channels)
            numbers = np.where(known, channels, 0)
            means = numbers.sum(axis=1) / np.maximum(known.sum(axis=1), 1)
            means[np.abs(means) < 1e-6 * np.abs(numbers).max(axis=1)] = 0  # a whole wave's, but for rounding
            gaps = f", {(~known).sum():,} missing" if not known.all() else ""
            text = (
                f"mean {first_of(means)}{gaps}; last {first_of(channels[:, -1])} ({' x '.join(map(str, value.shape))})"
            )
        return ShownInput(text=text, series=[*map(_thinned, channels[:_PLOTTED_CHANNELS])] if pictures else None)


def _thinned(channel: Array) -> list[float | None]:
    kept = channel[:: math.ceil(len(channel) / _PLOTTED_STEPS)].tolist()
    return [float(f"{number:.5g}") if abs(number) < 1e308 else None for number in kept]
