import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def photo():
    """Smooth colours with some grain, 40 wide and 30 high."""
    rng = np.random.default_rng(0)
    smooth = Image.fromarray(rng.integers(30, 220, (5, 6, 3), np.uint8)).resize((40, 30), Image.Resampling.BILINEAR)
    return (np.asarray(smooth) + rng.integers(0, 20, (30, 40, 3))).astype(np.uint8)


@pytest.fixture
def edited(repo):
    """Applies a transform, as a contract writes it, to some rows of an array of images. It returns the `Edit`."""

    def edit(transform, images, data="channels: last", rows=None):
        np.savez(repo.path / "data.npz", x=images)
        repo.contract(
            f"it: {{nuisance: {transform}, max: {{max_change: 0}}}}",
            data=f"path: data.npz, input: x, type: image, {data}",
        )
        session = repo.session()
        with session.open():
            plan = session.plan(session.contract.checks[0])
            return plan.edit(plan.data.batch(np.arange(len(images)) if rows is None else np.array(rows)), 0)

    return edit
