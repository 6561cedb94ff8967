"""Which rows a search tries first."""

from __future__ import annotations

import itertools

from pytest_invariance._support.lazy import Array, np
from pytest_invariance.data.columns import positions_in
from pytest_invariance.engine.measure.table import ScoreTable, reduce_draws
from pytest_invariance.engine.search.evaluate import Evaluator


class RowOrder:
    """The check's rows, those nearest to failing first."""

    def __init__(self, evaluator: Evaluator, table: ScoreTable, rng: np.random.Generator) -> None:
        self._rng = rng
        rows = rng.permutation(evaluator.plan.rows)  # for the many that are equally near
        rows = rows[np.argsort(_distances(evaluator, table)[rows], kind="stable")]
        # A transform may apply to few rows, or have missed one by chance, so both orders share the first places.
        changed = np.isin(rows, table.row)
        places = np.where(changed, np.cumsum(changed) - 1, np.arange(len(rows)))
        self.rows = rows[np.argsort(places, kind="stable")]
        self._queue = itertools.cycle(self.rows)

    def in_turn(self) -> int:
        return int(next(self._queue))

    def likely(self) -> int:
        return int(self.rows[early(self._rng, len(self.rows))])

    def ranks(self, rows: Array) -> Array:
        return positions_in(self.rows, rows)


def early(rng: np.random.Generator, count: int) -> int:
    """An index, as often among the first ten as among the next ninety."""
    return min(int((count + 1) ** rng.random()), count) - 1


def _distances(evaluator: Evaluator, table: ScoreTable) -> Array:
    """For a flip, each row's margin. Otherwise, how far the sampled edit moved it, where there was one."""
    scorer, plan = evaluator.scorer, evaluator.plan
    distances = np.full(len(plan.data), np.inf)
    if evaluator.criterion.column != "flipped" and len(table):
        rows, severity = reduce_draws(table.row, table.severity, "max")
        distances[rows] = -severity
    elif "decision" in scorer.kind.traits:
        for batch in plan.batches(plan.rows, scorer.device):
            distances[batch.rows] = scorer.kind.margin(scorer.reference.predict_clean(batch))
    return distances
