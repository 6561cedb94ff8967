import runpy
import shutil
from pathlib import Path

import pytest
from workspace import Workspace

from pytest_invariance._support.import_scope import ImportScope

EXAMPLES = Path(__file__).parents[2] / "example_project"


@pytest.fixture(scope="session")
def examples():
    return EXAMPLES


@pytest.fixture(scope="session")
def retrained(tmp_path_factory):
    """Copies a case's code and contracts, but nothing that training wrote, and trains it anew."""

    def retrain(case, **options):
        folder = tmp_path_factory.mktemp(case)
        for file in [*(EXAMPLES / case).glob("*.py"), *(EXAMPLES / case).glob("*.contract.yaml")]:
            shutil.copy(file, folder)
        with ImportScope([folder]).active():
            runpy.run_path(str(folder / "train.py"))["main"](folder, **options)
        return Workspace(folder)

    return retrain
