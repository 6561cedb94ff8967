"""Expectations about which class is decided."""

from __future__ import annotations

from pydantic import Field

from pytest_invariance.expectations.base import Expectation, compared
from pytest_invariance.fields import Name
from pytest_invariance.lazy import Array, np
from pytest_invariance.outputs.base import OutputKind
from pytest_invariance.outputs.classes import OneClass, class_index
from pytest_invariance.outputs.comparison import Comparison, Standard
from pytest_invariance.transforms.chain import Edit


class Relabel(Expectation):
    """The classes are renamed. Those that are left out stay as they are."""

    name = "relabel"
    main = "classes"
    literal = True
    needs = frozenset({"class sets"})

    classes: dict[Name, Name] = Field(min_length=1, description="`{old: new}`.")

    def _targets(self, kind: OutputKind) -> Array:
        targets = np.arange(len(kind.classes))
        for old, new in self.classes.items():
            targets[class_index(kind.classes, old)] = class_index(kind.classes, new)
        return targets

    def expected(self, kind: OutputKind, clean: Array, edit: Edit) -> Array:
        assert isinstance(kind, OneClass)
        return kind.renamed(clean, self._targets(kind))

    def compare(self, kind: OutputKind, clean: Array, observed: Array, edit: Edit, standard: Standard) -> Comparison:
        # The decision is renamed, not made anew: with a threshold the two differ.
        flipped = None if kind.multilabel else kind.decide(observed) != self._targets(kind)[kind.decide(clean)]
        return compared(kind, observed, self.expected(kind, clean, edit), standard, flipped=flipped)


class Becomes(Expectation):
    """The decision is this class, whatever it was."""

    name = "becomes"
    main = "class"
    needs = frozenset({"classes"})

    target: Name = Field(alias="class", description="The class.")

    def expected(self, kind: OutputKind, clean: Array, edit: Edit) -> Array:
        return kind.as_outputs(np.full(len(clean), class_index(kind.classes, self.target)))
