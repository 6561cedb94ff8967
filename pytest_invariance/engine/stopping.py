"""Stops a check once it is certain enough that reading every row would pass it. It never stops to fail."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_invariance.columns import positions_in
from pytest_invariance.engine.experiment import Experiment
from pytest_invariance.engine.ledger import Ledger
from pytest_invariance.engine.selection import Partition
from pytest_invariance.lazy import Array, np
from pytest_invariance.metrics.base import Mean

ERROR = 1e-6
FEWEST_ROWS = 2_000
"""A check of this many rows, or fewer, is read whole."""
_FEWEST_ALLOWED_FAULTS = 20
"""Even a flawless slice needs about 18 / limit rows, so a smaller one is not worth a bet."""
_STAKES = [0.9 * 2.0**-j for j in range(10)]


class Wealth:
    """A bet against "the mean score of these rows is over the limit", as they are drawn without replacement."""

    def __init__(self, size: int, limit: float, error: float = ERROR) -> None:
        self.size, self.limit, self.error = size, limit, error
        self.seen = self.counted = 0
        self.total = 0.0
        self._logs = np.zeros(len(_STAKES))

    @property
    def log(self) -> float:
        return float(np.logaddexp.reduce(self._logs)) - math.log(len(_STAKES))

    def update(self, scores: Array) -> None:
        """Scores are from 0 to 1, or NaN for a row that is not counted."""
        uncounted = np.isnan(scores)
        scores = np.where(uncounted, self.limit, scores)
        earlier = self.total + np.cumsum(scores) - scores
        needed = (self.size * self.limit - earlier) / (self.size - self.seen - np.arange(len(scores)))
        open_ = (needed > 0) & (needed < 1)  # elsewhere the outcome is already sure
        gains = (needed - scores)[open_] / (1 - needed[open_])
        self._logs += np.log1p(np.outer(_STAKES, gains)).sum(axis=1)
        self.seen, self.total = self.seen + len(scores), self.total + float(scores.sum())
        self.counted += int((~uncounted).sum())

    @property
    def passed(self) -> bool:
        room = self.size * self.limit - self.total
        certain = room >= self.size - self.seen or (room >= 0 and self.log >= -math.log(self.error))
        return certain and self.counted * self.limit >= 1 - 1e-9

    @property
    def hopeless(self) -> bool:
        """Only a hint to read the rest in larger batches."""
        allowed = self.seen * self.limit
        return self.total > min(allowed + 3 * math.sqrt(allowed) + 3, self.size * self.limit)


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
