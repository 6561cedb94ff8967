"""Refuses a nuisance that moved nothing because the model reads a copy of the edited column."""

from __future__ import annotations

from contextlib import suppress

from pytest_invariance._support.lazy import Array, np, pd
from pytest_invariance.data.columns import differing
from pytest_invariance.data.dataset import Dataset
from pytest_invariance.data.inputs.cells import CELL_TYPES, numbers_in
from pytest_invariance.engine.measure.plan import Plan
from pytest_invariance.engine.measure.table import ScoreTable
from pytest_invariance.errors import InvarianceError

_FEWEST_REPEATS = 10
"""Any two columns of unique values are one-to-one. It takes this many rows that agree beyond that."""
_EDITED_AGAIN = 1024


def refuse_stale_copies(plan: Plan, table: ScoreTable) -> None:
    data = plan.data
    cell_inputs = [name for name, input_ in data.inputs.items() if input_.name in CELL_TYPES]
    if len(cell_inputs) < 2 or not (len(table) and plan.chain.edits_rows):
        return
    changed = table.row[table.draw == table.draw[0]]
    some = changed[:: len(changed) // min(_EDITED_AGAIN, data.chunk_rows) + 1]
    edit = plan.edit(data.batch(some), int(table.draw[0]))
    edited = [name for name in cell_inputs if differing(edit.before[name], edit.after[name]).any()]
    for name in edited:
        for other in (other for other in cell_inputs if other not in edited):
            if _is_copy(data, name, other, changed):
                raise InvarianceError(
                    f"{plan.chain} moved no output, but the input {other} is a one-to-one copy of {name} and was left "
                    f"as it was, so a model that reads {other} would pass. Edit both, or leave {other} out of "
                    "data.inputs and compute it in `preprocess`."
                )


def _is_copy(data: Dataset, first: str, second: str, changed: Array) -> bool:
    """On all rows, or on the changed ones: among two values of three, a one-hot column is a copy."""
    with suppress(InvarianceError, TypeError):  # cells that are no plain values
        if _one_to_one(data, first, second, changed):
            return True
        everything = np.arange(len(data))
        # The changed rows may all hold one value. A thinned sample rules out most columns cheaply.
        if _one_to_one(data, first, second, everything[:: len(data) // 4096 + 1], repeats=0):
            return _one_to_one(data, first, second, everything) or _in_other_units(data, first, second)
    return False


def _one_to_one(data: Dataset, first: str, second: str, rows: Array, repeats: int = _FEWEST_REPEATS) -> bool:
    ours, theirs = (pd.factorize(data.cells(name)[rows], use_na_sentinel=False)[0] for name in (first, second))
    return bool(0 < ours.max() < len(rows) - repeats and np.array_equal(ours, theirs))


def _in_other_units(data: Dataset, first: str, second: str) -> bool:
    """Evenly spaced numbers are a row's position, which says nothing about the column beside them."""
    pair = np.array([numbers_in(data.cells(name)) for name in (first, second)], float)
    pair = pair[:, np.isfinite(pair).all(axis=0)]
    if pair.shape[1] < _FEWEST_REPEATS or not np.ptp(pair, axis=1).all():
        return False
    steps = np.diff(np.sort(pair[0]))
    return bool(abs(np.corrcoef(pair)[0, 1]) > 1 - 1e-9 and not np.allclose(steps, steps.mean(), 1e-3, 0))
