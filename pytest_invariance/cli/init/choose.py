"""Tries each reading of the data on the model, which alone can tell whether it fits."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from pytest_invariance.cli.init.draft import Draft
from pytest_invariance.cli.init.source import source_keys
from pytest_invariance.cli.init.survey import Fitted, Survey, folder_keys
from pytest_invariance.cli.project import Project
from pytest_invariance.errors import InvarianceError
from pytest_invariance.models.formats.archives import kind_of

_REMEMBER_COLUMNS = ("skops", "pickle", "lightgbm", "xgboost", "catboost", "mlflow")


class Drafted(NamedTuple):
    text: str
    left_out: dict[str, str]


class DraftChooser:
    def __init__(self, file: Path, project: Project) -> None:
        self.file, self.project = file, project
        self.guesses: dict[str, Any] = {}
        """The keys that were guessed on the way to the error, if there is one."""

    def best(self, source: str, path: Path, model: dict[str, Any], data: dict[str, Any]) -> Drafted:
        """The first reading whose label can be scored, or else the first that runs. `model` and `data` are given."""
        found = source_keys(source, model)
        if "factory" in found.keys() - model.keys():
            self.guesses["factory"] = found["factory"]
        model = found | model
        unscored: list[Drafted] = []
        failures: list[tuple[InvarianceError, dict[str, Any]]] = []
        for reading in self._readings(path, model, data):
            guessed = {key: value for key, value in reading.items() if key not in data}
            draft = Draft(self.file, self.project, model, {"path": path} | reading | data)
            draft.load()  # no other reading would fix a model that does not load
            try:
                drafted = Drafted(draft.text(guessed), draft.left_out)
            except InvarianceError as error:
                failures.append((error, guessed | draft.proposed))
                continue
            if draft.session.data.label and "accurate" not in drafted.left_out:
                return drafted
            unscored.append(drafted)
        if unscored:
            return unscored[0]
        likeliest, guessed = failures[0]
        self.guesses |= guessed
        raise likeliest

    def _readings(self, path: Path, model: dict[str, Any], data: dict[str, Any]) -> list[dict[str, Any]]:
        if path.is_dir():
            return [folder_keys(path, data)]
        file_alone = {"path": path, "csv": data.get("csv")}
        spec = Draft(self.file, self.project, model, file_alone).session.contract.data
        return Survey(spec, self.project.registry, data, self._fitted(model)).readings()

    def _fitted(self, model: dict[str, Any]) -> Fitted:
        if "checkpoint" not in model or kind_of(model["checkpoint"]) not in _REMEMBER_COLUMNS:
            return Fitted()
        loaded = Draft(self.file, self.project, model, {"rows": [{"any": 0}]}).load()
        as_they_are = not model.keys() & {"preprocess", "preprocess_each"}
        columns = (loaded.features.named or loaded.signature) if as_they_are else None
        return Fitted(columns or (), loaded.stated.classes or ())
