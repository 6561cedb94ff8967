"""Inputs and outputs in a form that a report can show."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Unknown fields are passed over, so that a report from a later release still opens."""

    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)


class ShownInput(Record):
    text: str
    image: str | None = None
    """A thumbnail, as a data URI."""
    size: tuple[int, int] | None = None
    """The full image's width and height, which an overlay's pixels refer to."""
    audio: str | None = None
    """A short clip, as a data URI."""
    series: list[list[float | None]] | None = None
    """A few channels, thinned for a small plot."""


class Box(Record):
    xyxy: tuple[float, float, float, float]
    label: str
    matched: bool = True


class ShownOutput(Record):
    text: str
    boxes: list[Box] | None = None
    points: list[tuple[float, float]] | None = None
    mask: str | None = None
    """A translucent picture to lay over the image, as a data URI."""


class InputChange(Record):
    column: str
    type: str
    before: ShownInput
    after: ShownInput | None = None
    """None where the check left this input alone."""
