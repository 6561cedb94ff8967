"""Every case that a chain allows, from its declared parameters alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pytest_invariance.batch import Batch, Dataset
from pytest_invariance.columns import python_value
from pytest_invariance.draws import Draws
from pytest_invariance.engine.search.axes import Axis, Choice, Span
from pytest_invariance.errors import is_redacting
from pytest_invariance.lazy import np
from pytest_invariance.parameters import Fixed, OneOf, Range
from pytest_invariance.transforms.chain import Chain, Edit, parameter_labels
from pytest_invariance.transforms.strategy import DrawnInputs, Strategy

KEYS = 2**32
"""How many keys a search draws from."""


class Case(NamedTuple):
    row: int
    key: int
    """Decides all that the steps draw besides their parameters."""
    settings: tuple[float, ...] = ()
    """One for each axis."""
    dropped: frozenset[int] = frozenset()
    """The positions of the steps that are left out."""
    inputs: tuple[Any, ...] = ()
    """What Hypothesis drew for each `strategy` step."""


class Varied(NamedTuple):
    step: int
    name: str
    declared: Range | OneOf


class Space:
    def __init__(self, chain: Chain, data: Dataset) -> None:
        self.chain, self.data = chain, data
        self.varied = [
            Varied(position, name, parameter)
            for position, step in enumerate(chain.steps)
            for name, parameter in step.parameters().items()
            if isinstance(parameter, Range | OneOf)
        ]
        self.labels = parameter_labels([(step, name) for step, name, _ in self.varied])
        self.axes = [_axis(declared, chain.steps[step].neutral.get(name, 0)) for step, name, declared in self.varied]
        self.strategies = {position: step for position, step in enumerate(chain.steps) if isinstance(step, Strategy)}

    def axes_for(self, row: int) -> list[Axis]:
        """A parameter that is named after a column replaces its cell, so the row's own value is no change."""
        if is_redacting():  # a setting shrunk toward a cell would give the cell away
            return self.axes
        axes = list(self.axes)
        for index, (step, name, declared) in enumerate(self.varied):
            own = python_value(self.data.columns[name][row]) if name in self.chain.steps[step].columns_named() else None
            if isinstance(own, int | float) and np.isfinite(own):
                axes[index] = _axis(declared, own)
        return axes

    def size(self, case: Case) -> float:
        return sum(axis.size(setting) for axis, setting in zip(self.axes_for(case.row), case.settings, strict=True))

    def as_drawn(self, row: int, key: int) -> Case:
        """The case that a sweep makes of a row."""
        draws = self.chain.draw(np.array([row]), key)
        values = (draws[step].of(0)[name] for step, name, _ in self.varied)
        return Case(row, key, tuple(axis.setting_of(value) or 0 for axis, value in zip(self.axes, values, strict=True)))

    def edit(self, batch: Batch, cases: Sequence[Case]) -> Edit:
        """`batch` holds the rows of the cases, which must leave out the same steps."""
        draws = self.chain.draw(batch.rows, np.array([case.key for case in cases], np.uint64))
        for index, (step, name, _) in enumerate(self.varied):
            values = self.axes[index].values([case.settings[index] for case in cases])
            draws[step] = replace(draws[step], parameters={**draws[step].parameters, name: values})
        for index, step in enumerate(self.strategies):
            if step not in cases[0].dropped:
                draws[step] = _with_inputs(draws[step], [case.inputs[index] for case in cases])
        kept = self.kept(cases[0].dropped)
        return Chain(tuple(self.chain.steps[step] for step in kept)).apply(batch, [draws[step] for step in kept])

    def kept(self, dropped: frozenset[int]) -> list[int]:
        return [position for position in range(len(self.chain.steps)) if position not in dropped]

    def parameters(self, case: Case) -> dict[str, Any]:
        return {
            label: axis.value(setting)
            for label, axis, setting, varied in zip(self.labels, self.axes, case.settings, self.varied, strict=True)
            if varied.step not in case.dropped
        }

    def fixed(self, case: Case) -> Chain:
        """The chain that does just this."""
        steps = list(self.chain.steps)
        for (step, name, _), axis, setting in zip(self.varied, self.axes, case.settings, strict=True):
            steps[step] = steps[step].with_parameters({name: Fixed(axis.value(setting))})
        return Chain(tuple(steps[position] for position in self.kept(case.dropped)))


def _axis(declared: Range | OneOf, neutral: float) -> Axis:
    return Span(declared, neutral) if isinstance(declared, Range) else Choice(declared, neutral)


def _with_inputs(draws: Draws, inputs: Sequence[Any]) -> DrawnInputs:
    return DrawnInputs(draws.rows, draws.keys, draws.parameters, inputs)
