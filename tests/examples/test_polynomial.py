import runpy
from xml.etree import ElementTree

import numpy as np
import pytest
from workspace import registry

from pytest_invariance._support.import_scope import ImportScope
from pytest_invariance.engine.options import RunOptions
from pytest_invariance.training.compare.arms import read_arms
from pytest_invariance.training.compare.run import compare


@pytest.fixture(scope="module")
def case(retrained):
    return retrained("polynomial", seed=10)


def compared(case, curve, names):
    contract = case.read(f"{curve}.contract.yaml")
    sources = [(name, str(case.path / "runs" / f"{curve}-{name}-?.pt")) for name in names]
    return compare(contract, read_arms(sources, contract, registry()), registry(), RunOptions())


def test_mild_jitter_earns_a_place_and_least_squares_does_not(case):
    _, jitter, lstsq = compared(case, "smooth", ["plain", "jitter", "lstsq"]).arms
    assert (jitter.verdict, lstsq.verdict) == ("earned", "not_earned")
    assert lstsq.losses["train"].mean < jitter.losses["train"].mean


def test_heavy_jitter_is_steadier_than_mild_and_loses_the_bump(case):
    heavy = compared(case, "bump", ["jitter", "heavy"]).arms[1]
    assert [finding.answer for finding in heavy.findings[:2]] == ["yes", "no"]
    assert heavy.verdict == "not_earned"


def test_the_matrix_power_is_gradient_descent(case):
    with ImportScope([case.path]).active():
        train = runpy.run_path(str(case.path / "train.py"))
    rng = np.random.default_rng(0)
    x, y = train["sample"]("smooth", rng)
    inputs, stepped = train["basis"](x), np.zeros(13)
    for _ in range(8000):
        stepped -= 0.1 * (2 * inputs.T @ (inputs @ stepped - y) / 18 + 0.01 * stepped)
    assert train["fit"](x, y, rng, train["recipe"](decay=0.01)) == pytest.approx(stepped)


def test_the_plot_shows_every_fit_of_every_recipe(case):
    panels = ElementTree.parse(case.path / "fits.svg").getroot()
    assert [len(panel.findall("{*}polyline")) for panel in panels] == [11] * 9
