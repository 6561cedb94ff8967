"""A check's `search`."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from pytest_invariance.fields import Count, Name, Plain, Schema, Whole


class PinnedCase(Schema):
    """A case that is tried on every run. A failure prints one."""

    row: Annotated[Whole, Field(ge=0)] = Field(description="The row's number, from 0.")
    parameters: dict[Name, Plain] = Field({}, description="The value of each parameter that varies.")
    key: Annotated[Name, Field(pattern="^k[0-9a-f]{1,16}$")] = Field(
        "k0", description="Decides the transform's other draws, such as its noise."
    )
    digest: Name | None = Field(None, description="A hash of the row's input. A row that has changed is an error.")


class SearchSpec(Schema):
    examples: Annotated[Count, Field(le=1_000_000)] = Field(200, description="How many settings Hypothesis tries.")
    batch: Annotated[Count, Field(le=4096)] = Field(
        32, description="The most rows that one example sends to the model."
    )
    pinned: list[PinnedCase] = Field([], description="Cases to try first, on every run and machine.")
