from __future__ import annotations

from dataclasses import dataclass, field

from pytest_invariance.engine.ledger import Ledger
from pytest_invariance.engine.sweep import Sweep
from pytest_invariance.results.counterexample import Counterexample
from pytest_invariance.results.verdict import Result


@dataclass(frozen=True)
class Hunt:
    counterexample: Counterexample | None = None
    results: list[Result] = field(default_factory=list)
    """Those of the metrics that need "search"."""
    notes: list[str] = field(default_factory=list)
    moved: bool = False
    """Whether any case moved the output."""


def hunt(sweep: Sweep, broken: Result | None, worst: Ledger, *, tested: bool) -> Hunt:
    """`ledger` is the sweep's, empty if the chain can only be searched. `worst` is a failure's entries, worst first."""
    return Hunt()
