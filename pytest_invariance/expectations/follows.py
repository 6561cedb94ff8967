from __future__ import annotations

from typing import Any

from pytest_invariance.errors import ContractError
from pytest_invariance.expectations.base import Expectation, compared
from pytest_invariance.lazy import Array
from pytest_invariance.outputs.base import OutputKind
from pytest_invariance.outputs.comparison import Comparison, Standard
from pytest_invariance.transforms.chain import Chain, Edit


class Follows(Expectation):
    """Masks, boxes and points move with the geometry, spans with the text edit, a series with the delay or shuffle."""

    name = "follows"
    holds_for_fewer_steps = True

    def check(self, chain: Chain, kind: type[OutputKind] | None) -> None:
        if kind and kind.space is None:
            raise ContractError(
                f"`output: {kind.name}` has no positions, so it cannot follow the input. follows is for masks, boxes, "
                "points, spans and series. Use `nuisance` if it should stay the same, or `relabel`."
            )
        moving = [step for step in chain.steps if step.moves != "nothing"]
        if not moving:
            raise ContractError(f"{chain} moves nothing, so there is nothing to follow. Write it as a `nuisance`.")
        for step in moving:
            if step.moves is None or (kind and step.moves != kind.space):
                raise ContractError(
                    f"{step.name} cannot carry {kind.name if kind else 'an output'} along, so follows has nothing to "
                    "expect. Give the expected output yourself with `expect: {call: module:name}`."
                )

    @staticmethod
    def _motions(edit: Edit) -> list[tuple[Any, ...]]:
        by_step = [step.motions(before, draws) for step, draws, before, _ in edit if step.moves != "nothing"]
        return list(zip(*by_step, strict=True))

    def expected(self, kind: OutputKind, clean: Array, edit: Edit) -> Array:
        return kind.follow(clean, clean, self._motions(edit)).expected

    def compare(self, kind: OutputKind, clean: Array, observed: Array, edit: Edit, standard: Standard) -> Comparison:
        expected, change, flipped = kind.follow(clean, observed, self._motions(edit))
        return compared(kind, observed, expected, standard, change=change, flipped=flipped)
