"""One-sided bounds. Each end is wrong with probability `alpha`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from pytest_invariance._support.lazy import Array, np, special

_FOLDS = 20


class Bounds(NamedTuple):
    lower: float | None = None
    upper: float | None = None


def z_score(alpha: float) -> float:
    return float(-special.ndtri(alpha))


def clopper_pearson(total: float, count: float, alpha: float) -> Bounds:
    """`total` may be fractional: it is a sum of scores from 0 to 1."""
    total = min(max(total, 0), count)
    lower = special.betaincinv(total, count - total + 1, alpha) if total > 1e-12 else 0
    upper = special.betaincinv(total + 1, count - total, 1 - alpha) if count - total > 1e-12 else 1
    return Bounds(float(lower), float(upper))


def unit_means(scores: Array, units: Array) -> Array:
    """Each independent unit's part in the mean, scaled so that their mean is the mean of the scores."""
    _, codes = np.unique(units, return_inverse=True)
    if codes.max() + 1 == len(scores):
        return scores
    mean = scores.mean()
    return np.asarray(mean + np.bincount(codes, scores - mean) * (codes.max() + 1) / len(scores))


def student_t(values: Array, alpha: float) -> Bounds:
    if len(values) < 2:
        return Bounds()
    half = -special.stdtrit(len(values) - 1, alpha) * values.std(ddof=1) / math.sqrt(len(values))
    return Bounds(float(values.mean() - half), float(values.mean() + half))


def paired(differences: Array, alpha: float) -> Bounds:
    """For differences of scores from 0 to 1. Two extra rows of +1 and -1 keep a run of zeros from looking certain."""
    padded = np.append(differences, [1, -1])
    half = z_score(alpha) * padded.std() / math.sqrt(len(padded))
    return Bounds(float(padded.mean() - half), float(padded.mean() + half))


def jackknife(statistic: Callable[[Array], float], units: Array, alpha: float) -> Bounds:
    """For a statistic that is no mean. It is handed a mask of the entries to keep, a twentieth left out each time."""
    _, codes = np.unique(units, return_inverse=True)
    folds = min(_FOLDS, int(codes.max()) + 1)
    if folds < 2:
        return Bounds()
    whole = statistic(np.ones(len(units), bool))
    partial = np.array([statistic(codes % folds != fold) for fold in range(folds)])
    if not np.isfinite(partial).all():
        return Bounds()
    half = -special.stdtrit(folds - 1, alpha) * partial.std() * math.sqrt(folds - 1)
    return Bounds(float(whole - half), float(whole + half))
