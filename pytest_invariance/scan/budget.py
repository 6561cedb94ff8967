"""A hard limit on the rows that a scan sends to models."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from pytest_invariance.data.dataset import Dataset
from pytest_invariance.data.inputs.cells import CELL_TYPES

FEWEST_ROWS = 500


class BudgetSpent(BaseException):
    """Not an `Exception`, which the guards around a model would report as its fault."""


def default_rows(data: Dataset) -> int:
    return 30_000 if all(input_.name in CELL_TYPES for input_ in data.inputs.values()) else 10_000


@dataclass
class Budget:
    total: int
    on_rows: Callable[[int], object] = int
    spent: int = 0

    @property
    def left(self) -> int:
        return self.total - self.spent

    def spend(self, rows: int) -> None:
        if rows > self.left:
            raise BudgetSpent
        self.spent += rows
        self.on_rows(rows)
