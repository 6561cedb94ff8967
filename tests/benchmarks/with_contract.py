"""One contract's checks, timed from when its model and data are loaded. The probe is inside that time."""

import sys
from pathlib import Path

import scipy.special  # noqa: F401  (imports are outside the time, for every contender)
from workloads import timed

from pytest_invariance.contract.reader import read_contract
from pytest_invariance.engine.options import RunOptions
from pytest_invariance.engine.run import run_item
from pytest_invariance.engine.session import ContractSession
from pytest_invariance.registry import built_in_registry


def main(name, *flags):
    registry, sent = built_in_registry(), []
    contract = read_contract(Path(f"{name}.contract.yaml").absolute(), registry)
    session = ContractSession.start(contract, registry, RunOptions(full="--full" in flags))
    with session.open():
        model = session.model(session.tested)
    predict = model.predict
    model.predict = lambda batch: sent.append(len(batch)) or predict(batch)

    def work():
        for check in contract.checks:
            verdict = run_item(session, check).verdict
            assert verdict.status == "pass", verdict
        return sum(sent)

    timed(work)


if __name__ == "__main__":
    main(*sys.argv[1:])
