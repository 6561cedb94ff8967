"""The cases of a space, as Hypothesis strategies."""

from __future__ import annotations

from hypothesis import strategies as st

from pytest_invariance.batch import Batch
from pytest_invariance.engine.search.space import KEYS, Case, Space


def keys() -> st.SearchStrategy[int]:
    return st.integers(0, KEYS - 1)


def settings(space: Space) -> st.SearchStrategy[tuple[float, ...]]:
    """They shrink toward no change."""
    return st.tuples(*(st.integers(-axis.below, axis.above).map(axis.setting) for axis in space.axes))


def completed(draw: st.DrawFn, space: Space, batch: Batch, case: Case) -> Case:
    """The case with an input from each `strategy` step. `batch` holds its one row."""
    case = case._replace(inputs=())
    for position, step in space.strategies.items():
        to_come = frozenset(range(position, len(space.chain.steps)))
        so_far = space.edit(batch, [case._replace(dropped=case.dropped | to_come)]).after if position else batch
        case = case._replace(inputs=(*case.inputs, draw(step.strategy_for(so_far, 0))))
    return case
