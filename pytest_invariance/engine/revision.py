"""The model that a contract names at another git revision."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytest_invariance._support.git import Repository, copy_of
from pytest_invariance._support.usercode import Function
from pytest_invariance._support.wording import listed
from pytest_invariance.contract.contract import Contract, GitBaseline
from pytest_invariance.contract.overrides import mapping, model_with, read_extended
from pytest_invariance.contract.reader import read_model
from pytest_invariance.data.dataset import Dataset
from pytest_invariance.data.spec import DataSpec
from pytest_invariance.errors import InvarianceError, SourceLine, located
from pytest_invariance.models.remote.client import ModelProcess
from pytest_invariance.models.remote.imports import RevisionImporter
from pytest_invariance.models.remote.server import Setup
from pytest_invariance.models.spec import ModelSpec
from pytest_invariance.registry import Registry
from pytest_invariance.schema.fields import File, validated
from pytest_invariance.schema.files import digest_of


@dataclass(frozen=True)
class Revision:
    """A temporary copy of a commit's files, and what the contract said there."""

    source: GitBaseline
    repository: Repository
    commit: str
    copy: Path
    contract: Path
    """In the copy. It need not exist."""

    @classmethod
    def of(cls, contract: Contract, source: GitBaseline) -> Revision:
        with located(source.place):
            repository = Repository.around(contract.path.parent)
            commit = repository.commit_of(source.revision)
            copy = copy_of(repository, commit)
        return cls(source, repository, commit, copy, copy / str(repository.name_of(contract.path)))

    def __str__(self) -> str:
        return f"{self.source.revision} ({self.commit[:7]})"

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InvarianceError as error:
            if error.place and error.place.file.is_relative_to(self.copy):
                where = f"{error.place.file.relative_to(self.copy).as_posix()}:{error.place.line}"
                raise InvarianceError(
                    f"the baseline {self}: {where} there: {error.message}", self.source.place
                ) from None
            raise

    def _section(self, key: str, today: Contract) -> dict[Any, Any]:
        """Today's, if the contract is new."""
        document = read_extended(self.contract)[0] if self.contract.exists() else today.document
        return mapping(document.get(key), f"`{key}`", SourceLine(self.contract, 1))

    def _moved(self, path: Path) -> Path:
        name = self.repository.name_of(path)
        return path if name is None else self.copy / name

    def model(self, today: Contract, registry: Registry) -> ModelSpec:
        """Its functions are the revision's. So are its files, but for those that the baseline's own keys name."""
        overrides = self.source.overrides
        with self._reading():
            spec = read_model(
                model_with(self._section("model", today), overrides), "baseline", self.source.place, registry
            )
            moved: dict[str, Any] = {
                key: replace(value, place=value.place._replace(file=self._moved(value.place.file)))
                for key, value in spec
                if (isinstance(value, Function) or (isinstance(value, File) and key not in overrides)) and value.place
            }
            if "checkpoint" in moved:
                moved["checkpoint"] = self._checkpoint(moved["checkpoint"])
        return spec.model_copy(update=moved)

    def _checkpoint(self, file: File) -> File:
        """A path that leaves the repository means the same file as today. One into today's tree means the copy's."""
        path = file.path
        if not path.is_relative_to(self.copy) and not path.exists():
            path = Path(os.path.normpath(self.repository.root / os.path.relpath(path, self.copy)))
        if not (path := self._moved(path)).exists():
            raise InvarianceError(
                f"the baseline {self} does not hold its checkpoint {file}. If the weights are kept outside git, fetch "
                f"the accepted ones and name them: baseline: {{git: {self.source.spec.git}, checkpoint: PATH}}.",
                self.source.place,
            )
        return File(str(path))

    def data(self, today: Contract, data: Dataset, load: Callable[[DataSpec], Dataset]) -> Dataset:
        """Today's rows, with the columns that the revision's model reads as its inputs."""
        with self._reading():
            then = validated(DataSpec, self._section("data", today), "data", None)
        if then.single_type and not self.source.spec.inputs:
            if data.layout == "single" and (then.input in data.inputs or then.input not in data.columns):
                return data
            return load(today.data.model_copy(update={"input": then.input, "type": then.single_type, "inputs": None}))
        inputs = dict.fromkeys(self.source.spec.inputs or (), "table") or then.inputs
        inputs = inputs or dict.fromkeys(self._implied_inputs(then, data, load), "table")
        if [*inputs.items()] == [(name, input_.name) for name, input_ in data.inputs.items()]:
            return data
        try:
            return load(today.data.model_copy(update={"input": None, "type": None, "inputs": inputs}))
        except InvarianceError as error:
            error.message += (
                f"\nThe baseline {self} reads {listed(inputs)}. Keep those columns in the data until this change is "
                "merged; data.inputs can hide them from the new model."
            )
            raise

    @staticmethod
    def _implied_inputs(then: DataSpec, data: Dataset, load: Callable[[DataSpec], Dataset]) -> list[str]:
        """The columns that its own data had. Where git does not hold that, today's."""
        names = list(data.columns)
        with suppress(InvarianceError, OSError):
            if then.rows or (then.path and digest_of(then.path.path) != data.digest):
                names = [name for name in load(then).columns if name in data.columns]
        return [name for name in names if name not in (*then.never_inputs, data.label)]

    def start(self, folders: Sequence[Path], *, redact: bool) -> ModelProcess:
        """`folders` are those that today's contract imports from."""
        setup = Setup(
            RevisionImporter(self.repository.root, self.copy),
            list(sys.path),
            [moved for moved in (self._moved(folder / "_").parent for folder in folders) if moved.is_dir()],
            redact,
        )
        working = self._moved(Path.cwd() / "_").parent
        working.mkdir(parents=True, exist_ok=True)
        return ModelProcess(setup, working, self.source.spec.timeout)
