"""A check's `search`."""

from __future__ import annotations

from pydantic import Field

from pytest_invariance.fields import Count, Schema


class SearchSpec(Schema):
    examples: Count = Field(200, description="How many cases Hypothesis tries.")
