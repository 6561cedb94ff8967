"""A transform whose new inputs come from the user's own Hypothesis strategy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pytest_invariance._support.usercode import guarded
from pytest_invariance.data.dataset import Batch
from pytest_invariance.errors import InvarianceError, located
from pytest_invariance.transforms.custom import RowTransform
from pytest_invariance.transforms.draws import Draws

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy


@dataclass(frozen=True)
class DrawnInputs(Draws):
    """With the input that Hypothesis drew for each row."""

    inputs: Sequence[Any] = ()


class Strategy(RowTransform):
    """Draws new inputs from the Hypothesis strategy that `function(input)` returns. It needs `search`."""

    name = "strategy"
    needs = frozenset({"search"})

    def strategy_for(self, batch: Batch, index: int) -> SearchStrategy[Any]:
        from hypothesis import strategies as st

        function, row = self.function.load(), batch.rows[index]
        with located(self.function.place), guarded(f"{self.function}, on row {row},"):
            strategy = function(self.given(batch, index))
        if strategy is not None and not isinstance(strategy, st.SearchStrategy):
            raise InvarianceError(
                f"{self.function} returned a {type(strategy).__name__} for row {row}. Return a Hypothesis strategy, "
                "or None where it does not apply. For a function that returns the new input itself, use `call`.",
                self.function.place,
            )
        return st.none() if strategy is None else strategy

    def apply(self, batch: Batch, draws: Draws) -> Batch:
        assert isinstance(draws, DrawnInputs)
        return self.with_rows(batch, draws.inputs)
