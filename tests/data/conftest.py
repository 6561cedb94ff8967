import pandas as pd
import pytest

from pytest_invariance.errors import InvarianceError


class Reader:
    """Loads a contract's data and nothing else."""

    def __init__(self, repo):
        self.repo = repo

    def data(self, keys, **settings):
        self.repo.contract("it: {min: {rows: 1}}", data=keys)
        session = self.repo.session(**settings)
        with session.open():
            return session.data

    def frame(self, content, keys="", name="data.csv", **settings):
        self.repo.write(name, content if isinstance(content, bytes) else content.encode())
        return pd.DataFrame(dict(self.data(f"path: {name}, {keys}", **settings).columns))

    def refusal(self, load, *args, **keys):
        with pytest.raises(InvarianceError) as caught:
            load(*args, **keys)
        assert " failed:" not in str(caught.value)
        return str(caught.value)


@pytest.fixture
def reader(repo):
    return Reader(repo)
