"""Text that is added around a text."""

from __future__ import annotations

from collections.abc import Iterator

from pydantic import Field

from pytest_invariance.draws import Draws
from pytest_invariance.fields import Name
from pytest_invariance.parameters import Param
from pytest_invariance.transforms.text_base import Splice, TextTransform


class Append(TextTransform):
    """Adds a text at the end, with no space of its own."""

    name = "append"
    main = "text"

    text: Param[Name] = Field(description="What to add.")

    def splices(self, text: str, draws: Draws, index: int) -> Iterator[Splice]:
        yield Splice(len(text), len(text), draws["text"][index])


class Prepend(Append):
    """Adds a text at the start, with no space of its own."""

    name = "prepend"

    def splices(self, text: str, draws: Draws, index: int) -> Iterator[Splice]:
        yield Splice(0, 0, draws["text"][index])
