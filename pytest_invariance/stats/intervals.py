"""Confidence bounds. Each side has error rate `alpha`, so the two make a `1 - 2 * alpha` interval."""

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


def student_t(values: Array, alpha: float) -> Bounds:
    if len(values) < 2:
        return Bounds()
    half = -special.stdtrit(len(values) - 1, alpha) * values.std(ddof=1) / math.sqrt(len(values))
    return Bounds(float(values.mean() - half), float(values.mean() + half))


def paired(differences: Array, alpha: float) -> Bounds:
    """For differences of scores in [0, 1]. Pseudo-rows of +1 and -1 widen it (Bonett and Price, 2012)."""
    padded = np.append(differences, [1, -1])
    half = z_score(alpha) * padded.std() / math.sqrt(len(padded))
    return Bounds(float(padded.mean() - half), float(padded.mean() + half))


def jackknife(statistic: Callable[[Array], float], units: Array, alpha: float) -> Bounds:
    """Delete-a-group jackknife, in up to 20 folds. `statistic` gets a mask of the entries to keep."""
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
