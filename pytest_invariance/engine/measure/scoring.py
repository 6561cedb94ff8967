"""One check, bound to one model: what turns an edit of some rows into observations."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import cast

from pytest_invariance._support.lazy import Array, np
from pytest_invariance._support.seeding import globals_restored, key_of, seed_globals
from pytest_invariance.contract.compatibility import require_output
from pytest_invariance.engine.measure.plan import Plan
from pytest_invariance.errors import InvarianceError, about
from pytest_invariance.expectations.base import Same
from pytest_invariance.metrics.base import MetricOptions, Observations
from pytest_invariance.models.base import Model
from pytest_invariance.models.predictor import LocalPredictor
from pytest_invariance.outputs.base import Tolerance
from pytest_invariance.outputs.classes import class_index
from pytest_invariance.transforms.chain import Edit
from pytest_invariance.transforms.model.base import ModelTransform


@dataclass(frozen=True)
class OutputPair:
    """What a model did on the rows of an edit, before and after it."""

    edit: Edit
    before: Observations
    after: Observations
    moved: Array
    """Which rows' outputs moved by more than rounding."""

    @property
    def found_something(self) -> bool:
        return not all(seen.kind.empty(seen.outputs).all() for seen in (self.before, self.after))


class Scorer:
    def __init__(self, plan: Plan, predictor: LocalPredictor) -> None:
        self.plan, self.check, self.predictor, self.kind = plan, plan.check, predictor, predictor.kind
        require_output(self.check, type(self.kind))
        spec = self.check.spec
        self.focus = None if spec.focus is None else class_index(self.kind.classes, spec.focus)
        options = MetricOptions(self.focus, spec.bins, spec.costs)
        self.metrics = {
            name: metric(self.kind, options)
            for name, metric in self.check.metrics.items()
            if "search" not in metric.needs
        }
        self.labels = self._read_labels()
        self._varied: dict[int, LocalPredictor] = {}

    def _read_labels(self) -> Array | None:
        column, needed = self.plan.session.labels(self.check), [m for m in self.metrics.values() if "labels" in m.needs]
        if needed and column is None:
            raise InvarianceError(f"{needed[0].name} needs the right answers. Name their column in data.label.")
        if column and needed:
            return column.read(self.kind, self.plan.rows)
        if column and "hits" in self.kind.traits and isinstance(self.check.expectation, Same):
            with suppress(InvarianceError):  # they only add a count to the report
                return column.read(self.kind, self.plan.rows)
        return None

    @property
    def device(self) -> str:
        return self.predictor.model.device

    def evidence(self, edit: Edit) -> tuple[Array, int]:
        """The indices of an edit's rows that count, and how many more were changed where the model does not read."""
        changed = np.flatnonzero(edit.counted())
        if not (len(changed) and edit.chain.edits_rows):
            return changed, 0
        before, after = (self.predictor.as_read(batch.take(changed)) for batch in (edit.before, edit.after))
        with about(self.predictor.name):
            cut_off = self.predictor.model.cut_off(before, after)
        # As pandas reads them, `NA` and an empty cell are the same, and so are 010 and 10.
        seen = after.differs_from(before) if self.predictor.readings.respells else True
        return changed[~cut_off & seen], int(cut_off.sum())

    def counted(self, edit: Edit) -> tuple[Edit, int]:
        indices, cut_off = self.evidence(edit)
        return edit.take(indices), cut_off

    def run(self, edit: Edit) -> OutputPair:
        """Predicts the rows of an edit, of which there must be some."""
        clean = self.reference.clean(edit.before)
        if not edit.chain:
            return self.pair(edit, clean, clean)
        try:
            return self.pair(edit, clean, self._predictor_for(edit).predict(edit.after))
        except InvarianceError as error:
            error.message += f"\nThis was with {edit.chain}; the untransformed rows were fine."
            raise

    def pair(self, edit: Edit, clean: Array, observed: Array) -> OutputPair:
        kind, expectation = self.kind, self.check.expectation
        labels = None if self.labels is None else self.labels[np.searchsorted(self.plan.rows, edit.before.rows)]
        before = Observations(kind, clean, labels)
        if not edit.chain:
            return OutputPair(edit, before, before, np.zeros(len(edit), bool))
        spec = self.check.spec
        rounding = self.predictor.rounding.of(kind.scale(clean), self._finest, kind.moved_scale(observed, clean))
        comparison = expectation.compare(
            kind, clean, observed, edit, Tolerance(rounding, spec.tolerance, spec.relative, self.focus)
        )
        carried = None if labels is None else expectation.labels(kind, labels, edit)
        # A direction watches one class, and a move of any other says nothing about it.
        moved = kind.distance(observed, clean) > rounding if comparison.effect is None else comparison.effect != 0
        return OutputPair(edit, before, Observations(kind, observed, carried, comparison), moved)

    @cached_property
    def _finest(self) -> float | None:
        stated = [limit.value for limit in self.check.limits if limit.metric.unit == "change"]
        stated += [self.check.spec.tolerance or 0, self.check.expectation.least_move or 0]
        if (threshold := (self.kind.options.rule or self.kind.options).threshold) is not None:
            stated.append(min(threshold, 1 - threshold) / 100)  # rare events are decided on small probabilities
        finest = min((abs(value) for value in stated if value), default=None)
        return finest * self.predictor.rounding.probed_scale if finest and self.check.spec.relative else finest

    @cached_property
    def reference(self) -> LocalPredictor:
        """Whose clean outputs the transformed ones are compared with."""
        model = self.predictor.model
        for step in self.plan.chain.steps:
            if isinstance(step, ModelTransform):
                model = cast(Model, step.reference(model))
        return (
            self.predictor
            if model is self.predictor.model
            else self.predictor.around(model, f"the reference of {self.plan.chain}")
        )

    def _predictor_for(self, edit: Edit) -> LocalPredictor:
        steps = [(step, draws) for step, draws, *_ in edit if isinstance(step, ModelTransform)]
        if not steps:
            return self.predictor
        key = key_of(*((draws.seeds[0], draws.of(0)) for _, draws in steps))
        if key not in self._varied:
            # A draw's model is kept only while a later chunk of rows will need it.
            if len(self._varied) >= self.check.spec.draws or len(self.plan.rows) <= self.predictor.chunk_rows:
                self._varied.clear()
            model = self.reference.model
            with globals_restored():
                for step, draws in steps:
                    seed_globals(int(draws.seeds[0]))
                    model = cast(Model, step.vary(model, draws.of(0), draws.generator(0)))
            self._varied[key] = self.predictor.around(model, self.predictor.name)
        return self._varied[key]
