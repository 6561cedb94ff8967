import json

import pytest


@pytest.fixture
def repo(repo):
    """With `rows`, which writes JSON lines."""
    repo.rows = lambda rows: repo.write("data.jsonl", "\n".join(map(json.dumps, rows)))
    repo.rows({"q": f"Is it {n}?"} for n in range(100))
    return repo
