"""A check's scores: one entry for each row and draw that counted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from pytest_invariance._support.lazy import Array, np
from pytest_invariance.data.columns import joined
from pytest_invariance.metrics.base import Metric

Source = Literal["model", "baseline", "untransformed"]
Key = str | tuple[Source, str]


@dataclass
class ScoreTable:
    """Columns of equal length: "row", "draw", facts about the entry, and scores by their source and metric."""

    columns: dict[Key, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.columns.get("row", ()))

    def __getitem__(self, key: Key) -> Array:
        return self.columns[key]

    def __contains__(self, key: Key) -> bool:
        return key in self.columns

    @classmethod
    def merged(cls, parts: Sequence[ScoreTable]) -> ScoreTable:
        """In order of row and draw, so that no sum depends on the order in which rows were read."""
        parts = [part for part in parts if len(part)]
        if not parts:
            return cls()
        rows, draws = (np.concatenate([part[key] for part in parts]) for key in ("row", "draw"))
        order = slice(None) if np.all(np.diff(rows) > 0) else np.lexsort((draws, rows))
        shared = [key for key in parts[0].columns if all(key in part for part in parts)]
        return cls({key: joined([part[key] for part in parts])[order] for key in shared})

    def take(self, indices: Array) -> ScoreTable:
        return ScoreTable({key: column[indices] for key, column in self.columns.items()})

    def scores(self, metric: Metric, source: Source = "model") -> Array:
        """Each entry's score. For a metric that compares with the baseline, that comparison's."""
        own = self[source, metric.name]
        if "baseline" not in metric.needs:
            return own
        baseline = self["baseline", metric.name]
        return np.where(np.isnan(baseline), np.nan, metric.against_baseline(own, baseline))

    def by_row(self, metric: Metric, source: Source = "model") -> tuple[Array, Array]:
        """The rows and their scores, with each row's draws combined as the metric says."""
        return reduce_draws(self["row"], self.scores(metric, source), metric.over_draws)


def is_counted(scores: Array) -> Array:
    return np.asarray(~np.isnan(scores if scores.ndim == 1 else scores[:, 0]))


def reduce_draws(rows: Array, scores: Array, how: str) -> tuple[Array, Array]:
    starts = np.flatnonzero(np.diff(rows, prepend=-1))
    if how == "pool" or len(starts) == len(rows):
        return rows, scores
    if how == "max":
        return rows[starts], np.fmax.reduceat(scores, starts)
    counted = ~np.isnan(scores)
    totals, counts = np.add.reduceat(np.where(counted, scores, 0), starts), np.add.reduceat(counted, starts, dtype=int)
    with np.errstate(invalid="ignore"):
        return rows[starts], totals / counts
