"""Stops a check once it is certain enough that reading every row would pass it. It never stops to fail."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_invariance._support.lazy import Array, np
from pytest_invariance.data.columns import positions_in
from pytest_invariance.engine.measure.scoring import Scorer
from pytest_invariance.engine.measure.table import ScoreTable
from pytest_invariance.metrics.base import Mean
from pytest_invariance.stats.sample import Partition
from pytest_invariance.stats.sequential import ERROR, SequentialTest

FEWEST_ROWS = 2_000
"""A check of this many rows, or fewer, is read whole."""
_FEWEST_ALLOWED_FAULTS = 20
"""Even a flawless slice needs about 18 / limit rows, so a smaller one is not worth a bet."""


class UpperLimit(NamedTuple):
    """A limit, turned so that it is a `max`."""

    metric: Mean
    limit: float
    turned: bool


def bets_of(scorer: Scorer) -> list[UpperLimit] | None:
    """None where the check must read every row."""
    check, bets = scorer.check, []
    if scorer.plan.session.options.full or len(scorer.plan.rows) <= FEWEST_ROWS:
        return None
    if check.evidence == "proven" or check.spec.search or check.chain.varies_model or scorer.predictor.is_random:
        return None
    for rule, kind, value, _ in check.limits:
        metric, limit = scorer.metrics[kind.name], value if rule == "max" else 1 - value
        if rule not in ("max", "min") or not (isinstance(metric, Mean) and metric.bounded) or limit <= 0:
            return None
        bets.append(UpperLimit(metric, limit, rule == "min"))
    return bets


@dataclass
class Stopper:
    """Hands out rows in `order` for as long as some slice that holds them is unsettled."""

    order: Array
    partitions: Sequence[Partition]
    bets: Sequence[UpperLimit]
    error: float = ERROR
    cutoffs: dict[tuple[int, int], int] = field(default_factory=dict)
    """By partition and slice: how far into `order` it was read, where that is not to the end."""

    def __post_init__(self) -> None:
        self._open: dict[tuple[int, int], list[SequentialTest]] = {}
        for index, partition in enumerate(self.partitions):
            for code, positions in partition.split(self.order):
                if index == 0 or len(positions) * min(bet.limit for bet in self.bets) >= _FEWEST_ALLOWED_FAULTS:
                    self._open[index, code] = [
                        SequentialTest(len(positions), bet.limit, self.error) for bet in self.bets
                    ]
        self._waiting = np.arange(len(self.order))
        self._last = self._waiting[:0]
        self._given = 0

    def __iter__(self) -> Iterator[Array]:
        while len(self._waiting):
            step = 256 if self._given < 2048 else 1024
            size = step if self._open else len(self._waiting)
            self._last, self._waiting = self._waiting[:size], self._waiting[size:]
            self._given += size
            yield self.order[self._last]

    def update(self, part: ScoreTable, *, may_stop: bool) -> None:
        """Takes the scores of the rows last handed out."""
        if not self._open:
            return
        rows, settled = self.order[self._last], len(self.cutoffs)
        scores = [self._scores(part, bet, rows) for bet in self.bets]
        for index, partition in enumerate(self.partitions):
            for code, positions in partition.split(rows):
                tests = self._open.get((index, code), [])
                for test, own in zip(tests, scores, strict=False):
                    test.update(own[positions])
                if any(test.hopeless for test in tests):
                    del self._open[index, code]
                elif tests and may_stop and all(test.passed for test in tests):
                    del self._open[index, code]
                    if tests[0].seen < tests[0].size:
                        self.cutoffs[index, code] = int(self._last[-1]) + 1
        if len(self.cutoffs) > settled:
            self._waiting = self._waiting[self._unsettled(self.order[self._waiting])]

    @staticmethod
    def _scores(part: ScoreTable, bet: UpperLimit, rows: Array) -> Array:
        scores = np.full(len(rows), np.nan)
        if len(part):
            counted, values = part.by_row(bet.metric)
            scores[positions_in(rows, counted)] = values
        return 1 - scores if bet.turned else scores

    def _unsettled(self, rows: Array) -> Array:
        needed = np.zeros(len(rows), bool)
        for index, partition in enumerate(self.partitions):
            unsettled = np.array([(index, code) not in self.cutoffs for code in range(len(partition.names))] + [False])
            needed |= unsettled[partition.codes[rows]]
        return needed
