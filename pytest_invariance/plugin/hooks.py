"""The pytest11 entry point. A repo with no contracts imports nothing but pytest and a few small files."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_invariance.plugin import hookspecs
from pytest_invariance.plugin.options import add_options, seed_option
from pytest_invariance.plugin.reporter import Reporter, is_contract

if TYPE_CHECKING:
    from pytest_invariance.registry import Registry

_MARKERS = {
    "contract": "any item of a *.contract.yaml file",
    "invariance": "a check with a nuisance",
    "equivariance": "a check with a signal",
    "calibration": "a check of what probabilities or intervals claim",
}


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


def pytest_configure(config: pytest.Config) -> None:
    seed_option(config)
    for name, meaning in _MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Reporter(config), "invariance-reporter")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config: pytest.Config, specs: Sequence[Any]) -> None:
    from pytest_invariance.plugin.workers import Dispatcher

    config.pluginmanager.register(Dispatcher(specs), "invariance-dispatcher")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not is_contract(file_path.name):
        return None
    from pytest_invariance.plugin.items import ContractFile

    return ContractFile.from_parent(parent, path=file_path)


@pytest.hookimpl(tryfirst=True)
def pytest_invariance_register(registry: Registry) -> None:
    from pytest_invariance.registry import register_built_ins

    register_built_ins(registry)
