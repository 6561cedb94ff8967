"""Stops a check once it is certain enough that reading every row would pass it. It never stops to fail."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_invariance._support.lazy import Array, np
from pytest_invariance.data.columns import positions_in
from pytest_invariance.engine.measure.scoring import Experiment
from pytest_invariance.engine.measure.table import Ledger
from pytest_invariance.metrics.base import Mean
from pytest_invariance.stats.sample import Partition
from pytest_invariance.stats.sequential import ERROR, Wealth

FEWEST_ROWS = 2_000
"""A check of this many rows, or fewer, is read whole."""
_FEWEST_ALLOWED_FAULTS = 20
"""Even a flawless slice needs about 18 / limit rows, so a smaller one is not worth a bet."""


class Bet(NamedTuple):
    """A limit, turned so that it is a `max`."""

    metric: Mean
    limit: float
    turned: bool


def bets_of(experiment: Experiment) -> list[Bet] | None:
    """None where the check must read every row."""
    check, bets = experiment.check, []
    if experiment.plan.bench.settings.full or len(experiment.plan.rows) <= FEWEST_ROWS:
        return None
    if check.evidence == "proven" or check.spec.search or check.chain.varies_model or experiment.subject.is_random:
        return None
    for rule, kind, value, _ in check.limits:
        metric, limit = experiment.metrics[kind.name], value if rule == "max" else 1 - value
        if rule not in ("max", "min") or not (isinstance(metric, Mean) and metric.bounded) or limit <= 0:
            return None
        bets.append(Bet(metric, limit, rule == "min"))
    return bets


@dataclass
class Stopper:
    """Hands out rows in `order` for as long as some slice that holds them is unsettled."""

    order: Array
    partitions: Sequence[Partition]
    bets: Sequence[Bet]
    error: float = ERROR
    cutoffs: dict[tuple[int, int], int] = field(default_factory=dict)
    """By partition and slice: how far into `order` it was read, where that is not to the end."""

    def __post_init__(self) -> None:
        self._open: dict[tuple[int, int], list[Wealth]] = {}
        for index, partition in enumerate(self.partitions):
            for code, positions in partition.split(self.order):
                if index == 0 or len(positions) * min(bet.limit for bet in self.bets) >= _FEWEST_ALLOWED_FAULTS:
                    self._open[index, code] = [Wealth(len(positions), bet.limit, self.error) for bet in self.bets]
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

    def update(self, part: Ledger, *, may_stop: bool) -> None:
        """Takes the scores of the rows last handed out."""
        if not self._open:
            return
        rows, settled = self.order[self._last], len(self.cutoffs)
        scores = [self._scores(part, bet, rows) for bet in self.bets]
        for index, partition in enumerate(self.partitions):
            for code, positions in partition.split(rows):
                wealths = self._open.get((index, code), [])
                for wealth, own in zip(wealths, scores, strict=False):
                    wealth.update(own[positions])
                if any(wealth.hopeless for wealth in wealths):
                    del self._open[index, code]
                elif wealths and may_stop and all(wealth.passed for wealth in wealths):
                    del self._open[index, code]
                    if wealths[0].seen < wealths[0].size:
                        self.cutoffs[index, code] = int(self._last[-1]) + 1
        if len(self.cutoffs) > settled:
            self._waiting = self._waiting[self._unsettled(self.order[self._waiting])]

    @staticmethod
    def _scores(part: Ledger, bet: Bet, rows: Array) -> Array:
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
