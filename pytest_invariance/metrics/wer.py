from __future__ import annotations

import math
import unicodedata

from pytest_invariance._support.lazy import Array, np
from pytest_invariance.metrics.base import Metric, Observations
from pytest_invariance.outputs.text import edit_distance
from pytest_invariance.stats.sample import Sample


def _words(text: str) -> list[str]:
    """A dash separates words, and other punctuation is dropped."""
    kinds = ((char, unicodedata.category(char)) for char in unicodedata.normalize("NFC", text.casefold()))
    return "".join(" " if kind == "Pd" else char for char, kind in kinds if kind == "Pd" or kind[0] != "P").split()


class WordErrorRate(Metric):
    """Word errors over label words, for the whole set, ignoring case and punctuation."""

    name = "wer"
    needs = frozenset({"labels", "target", "text"})
    unit = "ratio"
    over_draws = "mean"

    def score(self, seen: Observations) -> Array:
        """A row's errors, and its label's words."""
        pairs = zip(map(_words, seen.outputs), map(_words, seen.labels), strict=True)
        return np.array([(edit_distance(heard, said), len(said)) for heard, said in pairs], float)

    def reduce(self, sample: Sample) -> float:
        errors, words = sample.weighted(sample.scores).sum(axis=0, dtype=float)
        return float(errors / words) if words else math.nan

    def blame(self, scores: Array) -> Array:
        return scores[:, 0]
