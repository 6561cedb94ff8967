"""A contract as pytest would read it: with the project's rootdir, and what its conftests and plugins register."""

from __future__ import annotations

import io
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from pytest_invariance._support.wording import shortened
from pytest_invariance.contract.contract import Contract
from pytest_invariance.contract.reader import read_contract
from pytest_invariance.errors import InvarianceError
from pytest_invariance.registry import Registry


@dataclass(frozen=True)
class Project:
    root: Path
    registry: Registry
    redact: bool

    def read(self, file: Path) -> Contract:
        return read_contract(file.absolute(), self.registry)


def project_at(path: Path) -> Project:
    """Starts pytest for `path`, which loads the conftests above it, and collects nothing."""
    if not path.exists():
        raise InvarianceError(f"{path} does not exist.")
    found: list[Project] = []

    class Listener:
        @pytest.hookimpl(tryfirst=True)
        def pytest_cmdline_main(self, config: pytest.Config) -> Any:
            registry = Registry()
            config.hook.pytest_invariance_register(registry=registry)
            found.append(Project(config.rootpath, registry, config.getini("invariance_redact")))
            return 0

    said = io.StringIO()
    with redirect_stdout(said), redirect_stderr(said):
        pytest.main([str(path), "--capture=no", "--override-ini=addopts="], plugins=[Listener()])
    if not found:
        raise InvarianceError(f"pytest could not start in this project:\n{shortened(said.getvalue(), 2000)}")
    return found[0]
