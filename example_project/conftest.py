import pytest


def pytest_collection_modifyitems(config, items):
    """A download is opt-in. `-m "not hub"` in the ini file would be undone by any other `-m`."""
    if "hub" not in config.getoption("markexpr"):
        for item in items:
            if item.get_closest_marker("hub"):
                item.add_marker(pytest.mark.skip(reason="downloads a model: run with -m hub"))
