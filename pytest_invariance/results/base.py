"""What every stored result is built on."""

from __future__ import annotations

import json

from pydantic import BaseModel, ConfigDict


class StoredModel(BaseModel):
    """Unknown fields are ignored, so that a report from a later release still opens."""

    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)


def json_of(record: StoredModel, indent: int | None = None) -> str:
    """Half an emoji, or a byte of a file's name that is not UTF-8, becomes a question mark."""
    text = json.dumps(record.model_dump(mode="json"), ensure_ascii=False, indent=indent)
    return text.encode(errors="replace").decode()
