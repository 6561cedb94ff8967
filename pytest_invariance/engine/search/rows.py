"""Which rows a search tries first."""

from __future__ import annotations

import itertools

from pytest_invariance._support.lazy import Array, np
from pytest_invariance.data.columns import positions_in
from pytest_invariance.engine.measure.table import Ledger, combined
from pytest_invariance.engine.search.evaluate import Trials


class RowOrder:
    """The check's rows, those nearest to a breach first."""

    def __init__(self, trials: Trials, ledger: Ledger, rng: np.random.Generator) -> None:
        self._rng = rng
        rows = rng.permutation(trials.plan.rows)  # for the many that are equally near
        rows = rows[np.argsort(_distances(trials, ledger)[rows], kind="stable")]
        # A transform may apply to few rows, or have missed one by chance, so both orders share the first places.
        changed = np.isin(rows, ledger["row"] if len(ledger) else [])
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


def _distances(trials: Trials, ledger: Ledger) -> Array:
    """For a flip, each row's margin. Otherwise, how far the sweep's edit moved it, where there was one."""
    experiment, plan = trials.experiment, trials.plan
    distances = np.full(len(plan.data), np.inf)
    if trials.breach.fact != "flipped" and len(ledger):
        rows, severity = combined(ledger["row"], ledger["severity"], "max")
        distances[rows] = -severity
    elif "decision" in experiment.kind.traits:
        for batch in plan.batches(plan.rows, experiment.device):
            distances[batch.rows] = experiment.kind.margin(experiment.reference.clean(batch))
    return distances
