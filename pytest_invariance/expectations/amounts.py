"""Expectations that a number moves by a known amount."""

from __future__ import annotations

from pydantic import Field

from pytest_invariance.columns import per_row
from pytest_invariance.errors import ContractError, InvarianceError, named_rows
from pytest_invariance.expectations.base import Expectation
from pytest_invariance.fields import Number
from pytest_invariance.lazy import Array, np
from pytest_invariance.outputs.base import OutputKind
from pytest_invariance.transforms.base import Adds, Multiplies
from pytest_invariance.transforms.chain import Chain, Edit


class Slope(Expectation):
    """The output moves by this times the amount that `add` really added."""

    name = "slope"
    holds_for_fewer_steps = True
    main = "value"
    needs = frozenset({"numbers"})

    value: Number = Field(description="The output's move for each unit added.")

    def check(self, chain: Chain, kind: type[OutputKind] | None) -> None:
        if not any(isinstance(step, Adds) for step in chain.steps):
            raise ContractError(f"slope follows `add`, and this check has only: {chain}.")

    def expected(self, kind: OutputKind, clean: Array, edit: Edit) -> Array:
        added = np.sum([step.added(before, after) for step, _, before, after in edit if isinstance(step, Adds)], axis=0)
        return np.asarray(clean + per_row(self.value * added, clean))


class Degree(Expectation):
    """The output scales by `multiply`'s factor to this power."""

    name = "degree"
    holds_for_fewer_steps = True
    main = "value"
    needs = frozenset({"numbers"})

    value: Number = Field(description="The power.")

    def check(self, chain: Chain, kind: type[OutputKind] | None) -> None:
        if not any(isinstance(step, Multiplies) for step in chain.steps):
            raise ContractError(f"degree follows `multiply`, and this check has only: {chain}.")

    def expected(self, kind: OutputKind, clean: Array, edit: Edit) -> Array:
        factors = [
            step.factor(before, after, drawn) for step, drawn, before, after in edit if isinstance(step, Multiplies)
        ]
        with np.errstate(all="ignore"):
            scale = np.prod(factors, axis=0, dtype=float) ** self.value
        if not np.isfinite(scale).all():
            raise InvarianceError(
                f"the factor has no power {self.value} on {named_rows(edit.before.rows[~np.isfinite(scale)])}. "
                "Multiply by a positive number."
            )
        expected = clean * per_row(scale, clean)
        return np.sort(expected, axis=-1) if "intervals" in kind.traits else np.asarray(expected)
