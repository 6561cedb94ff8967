"""One contract's loaded data, models and clean outputs: the only state that checks share."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pytest_invariance._support.import_scope import ImportScope, project_sources
from pytest_invariance._support.lazy import Array, np
from pytest_invariance._support.redaction import redacting
from pytest_invariance._support.seeding import globals_restored, key_of, seed_globals
from pytest_invariance._support.usercode import Function, guarded, no_silent_exit
from pytest_invariance.contract.compatibility import head_of, kind_named
from pytest_invariance.contract.contract import Check, Contract
from pytest_invariance.contract.filters import Filter
from pytest_invariance.data.dataset import Dataset
from pytest_invariance.data.load import load_data
from pytest_invariance.engine.measure.labels import LabelColumn
from pytest_invariance.engine.measure.slices import Aliases, kept_by
from pytest_invariance.errors import InvarianceError, about, located, shown_path
from pytest_invariance.models.base import Model
from pytest_invariance.models.class_order import positions
from pytest_invariance.models.formats.objects import adopt, device_of
from pytest_invariance.models.formats.onnx_files import checkpoint_digest, refuse_shared_weights
from pytest_invariance.models.predictor import LocalPredictor
from pytest_invariance.models.probe import answers_alike, probe, witness
from pytest_invariance.models.spec import SOURCE_KEYS, ModelSpec
from pytest_invariance.outputs.base import OutputKind, OutputOptions
from pytest_invariance.registry import Registry, first_to_accept
from pytest_invariance.results.baseline import CheckRecord
from pytest_invariance.results.verdict import Provenance
from pytest_invariance.schema.fields import File
from pytest_invariance.schema.yaml import place_of


@dataclass(frozen=True)
class RunOptions:
    """What a run's options say, as opposed to its contracts."""

    root: Path | None = None
    """Where modules are looked for after the contract's folder."""
    seed: int | None = None
    full: bool = False
    device: str | None = None
    checkpoint: Path | None = None
    record: bool = False
    redact: bool = False
    memory: Path | None = None
    """A folder that outlasts the run, for counterexamples to be tried again."""
    progress: Callable[[float, int], None] | None = None
    """Called with the rows that a check has read, and the most that it may need."""


def kind_for(head: ModelSpec, model: Model, labels: LabelColumn | None, registry: Registry) -> OutputKind:
    stated = model.stated
    if not (output := head.output or stated.output):
        raise InvarianceError("it does not say what it returns. Add model.output, such as logits or values.")
    scores = {"logits", "probabilities", "labels"}
    holds = stated.output in (None, output) or {output, stated.output} <= scores
    multilabel = stated.multilabel and holds if head.multilabel is None else head.multilabel
    classes = head.classes or (stated.classes if holds else None)
    if head.classes and holds and stated.classes and len(head.classes) == len(stated.classes):
        positions(head.classes, stated.classes, may_reorder=False)  # a check's `classes` must not relabel it
    rule = stated.rule if holds and model.decides_by_own_rule and head.select is None else None
    options = OutputOptions(classes, head.threshold, multilabel, bool(labels and labels.label_map), rule)
    kind = kind_named(output, multilabel, registry)(options)
    if labels:
        kind.meet_labels(labels.mapped(labels.present()))
    return kind


T = TypeVar("T")


class ContractSession:
    def __init__(self, contract: Contract, registry: Registry, options: RunOptions) -> None:
        self.contract, self.registry, self.options = contract, registry, options
        self.seed = contract.seed if options.seed is None else options.seed
        self.tested = contract.model
        """The model that checks judge: the contract's, or the same with the run's own checkpoint."""
        if options.checkpoint and contract.model.checkpoint:
            self.tested = contract.model.model_copy(update={"checkpoint": File(str(options.checkpoint))})
        self.records: dict[str, CheckRecord] = {}
        """What checks recorded, until whoever runs them stores it."""
        written_in = [f.place.file.parent for f in [*contract.model.functions(), contract.data.load] if f and f.place]
        self._scope = ImportScope([contract.path.parent, *filter(None, [options.root]), *written_in])
        self._made: dict[Hashable, Any] = {}

    @contextmanager
    def open(self) -> Iterator[None]:
        """Everything that may run the user's code happens inside this."""
        with self._scope.active(), no_silent_exit(), redacting(self.options.redact):
            yield

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """A failure is kept too, so that a broken model is not loaded again for each check."""
        if key not in self._made:
            try:
                self._made[key] = make()
            except InvarianceError as error:
                self._made[key] = error
        made: T = self._made[key]
        if isinstance(made, InvarianceError):
            raise copy.copy(made) from made.__cause__
        return made

    @property
    def data(self) -> Dataset:
        def load() -> Dataset:
            contract = self.contract
            with (
                located(place_of(contract.document, "data")),
                guarded("reading the data"),
                _seeded(contract.seed, contract.data.load),
            ):
                reader, types = first_to_accept(self.registry.data_formats, contract.data), self.registry.inputs
                return load_data(contract.data, contract.columns_named(), contract.path.parent, reader, types)

        return self.once("data", load)

    def model(self, spec: ModelSpec) -> Model:
        def load() -> Model:
            data = self.data
            if spec.checkpoint and self.tested.checkpoint and spec != self.tested:
                refuse_shared_weights([self.tested.checkpoint.path, spec.checkpoint.path])
            placed = spec.model_copy(update={"device": self.options.device}) if self.options.device else spec
            with self._others_unharmed(spec), guarded(f"loading {spec.name}"), _seeded(self.contract.seed, spec.load):
                return first_to_accept(self.registry.model_formats, placed).load(placed, data)

        return self.once(("model", repr(spec)), load)

    @contextmanager
    def _others_unharmed(self, spec: ModelSpec) -> Iterator[None]:
        """Code that loads every checkpoint into one shared module would have a model compared with itself."""
        predictors = [made for made in self._made.values() if isinstance(made, LocalPredictor)]
        rows = self._covered() if predictors else np.arange(0)
        before = [witness(predictor, rows) for predictor in predictors]
        yield
        for predictor, outputs in zip(predictors, before, strict=True):
            if not answers_alike(predictor, outputs, witness(predictor, rows)):
                self._made = {
                    key: made for key, made in self._made.items() if not isinstance(made, LocalPredictor | Model)
                }
                raise InvarianceError(
                    f"loading {spec.name} changed the answers of {predictor.name}, so the two share their weights. "
                    "Have `factory` or `load` build a new model on each call, not reuse a global or cached one."
                )

    def test_instead(self, thing: Any) -> None:
        """Has a module, an estimator or a function that is already in memory stand for the contract's source."""
        own = self.contract.model.model_copy(update={"device": device_of(thing)})
        self.tested = own.model_copy(update=dict.fromkeys(SOURCE_KEYS))
        with self.open(), guarded("the model in memory"):
            model = self.model(own).replaced(thing) if own.brings_more_than_weights else adopt(thing, self.tested)
        model.digest = None
        self.release(own)
        self._made["model", repr(self.tested)] = model

    def release(self, spec: ModelSpec) -> None:
        """Frees a model that only one item needed."""
        if spec not in (self.tested, self.contract.baseline):
            self._made = {k: v for k, v in self._made.items() if not (isinstance(k, tuple) and repr(spec) in k)}

    def predictor(self, spec: ModelSpec, check: Check, like: OutputKind | None = None) -> LocalPredictor:
        """The output of a model that a check reads. With `like`, its classes are put in that kind's order."""
        head, labels = head_of(spec, check), self.labels(check)

        def make() -> LocalPredictor:
            model, name = self.model(spec), self._name(spec)
            with about(name):
                kind = kind_for(head, model, labels, self.registry)
            predictor = LocalPredictor(model, kind, head.select, self.data, name)
            predictor.rounding = probe(predictor, self._covered())
            if like:
                with about(name):
                    kind.align(like)
            return predictor

        return self.once(("predictor", repr(spec), repr(head), labels and labels.name, like), make)

    def _role(self, spec: ModelSpec) -> str:
        if spec == self.tested:
            return "the model"
        return "the baseline" if spec == self.contract.baseline else "the control"

    def _name(self, spec: ModelSpec) -> str:
        role = self._role(spec)
        if spec.checkpoint:
            return f"{role} {shown_path(spec.checkpoint.path)}"
        function = spec.predict or spec.load
        if not (function or spec.huggingface):
            return f"{role} in memory"
        file = getattr(function.module(), "__file__", None) if function else None
        return f"{role} {spec.name}" + (f" ({shown_path(Path(file))})" if file else "")

    def labels(self, check: Check) -> LabelColumn | None:
        if check.spec.label not in (None, self.data.label):
            return LabelColumn(self.data, str(check.spec.label), None)
        return LabelColumn(self.data, self.data.label, self.contract.data.label_map) if self.data.label else None

    def aliases(self, check: Check) -> Aliases:
        labels = self.labels(check)
        filters = [each for each in (check.where, *check.slices) if isinstance(each, Filter)]
        if labels is None or not any(labels.name in each.columns for each in filters):
            return {}
        classes = head_of(self.tested, check).classes or self.model(self.tested).stated.classes or []
        return {labels.name: labels.aliases(list(classes))}

    def rows(self, check: Check) -> Array:
        """The rows that a check covers, in order."""
        if check.where is None:
            return np.arange(len(self.data))
        return np.flatnonzero(kept_by(check.where, self.data, "where", self.aliases(check)))

    def _covered(self) -> Array:
        covered = np.zeros(len(self.data), bool)
        for check in self.contract.checks:
            with suppress(InvarianceError):
                covered[self.rows(check)] = True
            if covered.all():
                break
        return np.flatnonzero(covered)

    def weights_digest(self, spec: ModelSpec) -> str | None:
        checkpoint = spec.checkpoint
        if checkpoint is None:
            return self.model(spec).digest
        return self.once(("digest", checkpoint), lambda: checkpoint_digest(checkpoint.path))

    def order(self) -> Array:
        """Every row, shuffled anew by any change to what is tested: mending the rows that a run read must not pass."""

        def shuffle() -> Array:
            code = project_sources(function.module() for function in self.tested.functions())
            key = key_of(self.seed, self.contract.digest, self.data.digest, self.weights_digest(self.tested), *code)
            return np.random.default_rng(key).permutation(len(self.data))

        return self.once("order", shuffle)

    def provenance(self) -> Provenance:
        """What has been loaded so far. It loads nothing itself."""

        def digest(spec: object) -> str | None:
            if isinstance(spec, ModelSpec) and isinstance(self._made.get(("model", repr(spec))), Model):
                return self.weights_digest(spec)
            return None

        data, model = self._made.get("data"), self._made.get(("model", repr(self.tested)))
        return Provenance(
            contract=self.contract.digest,
            checkpoint=digest(self.tested),
            data=data.digest if isinstance(data, Dataset) else None,
            baseline=digest(self.contract.baseline),
            seed=self.seed,
            model=self.tested.name if any(getattr(self.tested, key) for key in SOURCE_KEYS) else "in memory",
            device=model.device if isinstance(model, Model) else None,
        )


@contextmanager
def _seeded(seed: int, function: Function | None) -> Iterator[None]:
    """Data that a function samples, or weights that it initialises, must be the same on every run and worker."""
    if function:
        function.module()  # torch is seeded only once it is imported
    with globals_restored():
        seed_globals(seed % 2**63)
        yield
