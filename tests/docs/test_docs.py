"""The manual's contracts are read, its commands are run, and its links and named tests exist."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from workspace import registry

from pytest_invariance.cli.json_schema import contract_schema

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("example_project/**/README.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
RUN_IN = {"README.md": ROOT, "docs/tutorial.md": None, "docs/extending.md": None}
"""The pages whose console blocks are run: in this folder, or in an empty one with the page's titled files."""

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


@pytest.fixture(scope="module")
def schema():
    return jsonschema.Draft7Validator(contract_schema(registry()))


@every_page
def test_contracts_are_valid(page, repo, schema):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    own_names = [name for *_, text in blocks for name in re.findall(r'^    name = "(\w+)"', text, re.MULTILINE)]
    for language, title, text in blocks:
        built_in = not any(f"{name}:" in text for name in own_names)
        if language == "yaml" and built_in and (not title or title.endswith(".contract.yaml")):
            keys = yaml.safe_load(text)
            schema.validate({"extends": "a fragment", **keys})
            if {"model", "data", "checks"} <= keys.keys() and not title:
                repo.write("m.contract.yaml", text)
                assert repo.read().checks


@every_page
def test_links_and_named_tests_exist(page):
    text = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", text):
        assert (page.parent / target).exists(), target
    for file, name in re.findall(r"`(tests/[\w/]+\.py)::(\w+)`", text):
        assert f"def {name}(" in (ROOT / file).read_text(encoding="utf-8"), name


def shape(line):
    """Training differs in its last digits from one machine to the next, so figures are not compared."""
    return re.sub(r"-?\d[\d.,e-]*", "#", " ".join(line.split()))


@pytest.mark.parametrize("name", RUN_IN)
def test_commands_print_what_the_page_shows(name, repo):
    env = {key: value for key, value in os.environ.items() if key != "CI" and not key.startswith("PYTEST_")}
    env |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}", "COLUMNS": "100", "PY_COLORS": "0"}
    env |= {"PYTEST_ADDOPTS": "-p no:cacheprovider", "PYTHONDONTWRITEBYTECODE": "1"}
    commands = 0
    for language, title, text in BLOCK.findall((ROOT / name).read_text(encoding="utf-8")):
        if title and not RUN_IN[name]:
            repo.write(title, text)
        for session in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:] if language == "console" else []:
            command, *shown = session.replace("\\\n", "").splitlines()
            done = subprocess.run(command, shell=True, cwd=RUN_IN[name], env=env, capture_output=True, text=True)
            printed = [shape(line) for line in done.stdout.splitlines()]
            assert done.returncode == any("FAIL" in line for line in shown), done.stdout + done.stderr
            for line in (line for line in shown if line.strip() != "..."):
                assert shape(line.strip("_=")) in [each.strip("_= ") for each in printed] + [""], (
                    f"{line}\n{done.stdout}"
                )
            commands += 1
    assert commands
