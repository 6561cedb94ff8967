"""Judges the record of how a checkpoint was trained."""

from __future__ import annotations

from pytest_invariance.contract.contract import Lineage
from pytest_invariance.engine.bench import Bench
from pytest_invariance.errors import InvarianceError
from pytest_invariance.results.verdict import Verdict


def run_lineage(bench: Bench, lineage: Lineage) -> Verdict:
    raise InvarianceError("lineage cannot be judged yet.")
