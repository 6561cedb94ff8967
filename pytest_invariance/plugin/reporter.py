"""Gathers verdicts on the controlling process, and writes the run's reports."""

from __future__ import annotations

import os
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

import pytest

from pytest_invariance.plugin.options import REPORT_FORMATS, option, path_option

if TYPE_CHECKING:
    from pytest_invariance.plugin.gathering import Gathering
    from pytest_invariance.results.report import Report


def is_contract(name: str) -> bool:
    """Of a file's name, or of a node id."""
    return name.partition("::")[0].lower().endswith((".contract.yaml", ".contract.yml"))


class Reporter:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.destinations = {name: path for name in REPORT_FORMATS if (path := path_option(config, name))}
        self._collected: dict[str, None] = {}
        self._gathering: Gathering | None = None
        self._report: Report | None = None
        self._problems: list[str] = []

    @property
    def gathering(self) -> Gathering:
        if self._gathering is None:
            from pytest_invariance.plugin.gathering import Gathering

            self._gathering = Gathering(self.config)
        return self._gathering

    def pytest_sessionstart(self) -> None:
        """A run may take an hour, so a path that cannot be written is refused now."""
        if len({os.path.realpath(path) for path in self.destinations.values()}) < len(self.destinations):
            raise pytest.UsageError("two --invariance reports have the same path. Give each its own.")
        for name, path in self.destinations.items():
            if is_contract(path.name):
                raise pytest.UsageError(f"--invariance-{name} would overwrite the contract {path}. Name another file.")
            try:
                existed = path.exists()
                path.parent.mkdir(parents=True, exist_ok=True)
                path.open("a").close()
                if not existed or (path.is_file() and not path.is_symlink() and not self.config.option.collectonly):
                    path.unlink()  # or a run that dies would leave the last run's report to be read as its own
            except OSError as error:
                raise pytest.UsageError(f"--invariance-{name}: {path} cannot be written: {error.strerror}.") from None

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._note([item.nodeid])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._note(ids)

    def _note(self, ids: Sequence[str]) -> None:
        self._collected.update(dict.fromkeys(filter(is_contract, ids)))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if is_contract(report.nodeid):
            self._note([node.nodeid for node in report.result or []])
            if report.failed:
                self.gathering.add_collection_error(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if is_contract(report.nodeid):
            self.gathering.add(report)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.config.option.collectonly or not (self._gathering or self._collected or self.destinations):
            return
        self._report = self.gathering.report(list(self._collected), redacted=option(self.config, "redact"))
        self._problems = self.gathering.write(self._report, self.destinations)
        if self._problems and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        self.config.hook.pytest_invariance_report(report=self._report, config=self.config)

    @pytest.hookimpl(wrapper=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, None, None]:
        yield
        if self._report is not None:
            self.gathering.show(self._report, terminalreporter, self._problems)
