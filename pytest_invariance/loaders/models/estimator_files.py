"""Files that hold a fitted estimator."""

from __future__ import annotations

from pathlib import Path

from pytest_invariance.errors import listed
from pytest_invariance.lazy import extra
from pytest_invariance.loaders.models.archives import WholeModelFormat, require_trust
from pytest_invariance.loaders.models.base import Model
from pytest_invariance.loaders.models.objects import adopt
from pytest_invariance.loaders.models.spec import ModelSpec
from pytest_invariance.loaders.models.torch_files import unpickling

# skops withholds its trust from these because a forged tree can crash the process. They run no code.
_TREES = ("sklearn.tree._tree.Tree", "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor")


class Skops(WholeModelFormat):
    """A scikit-learn estimator from `skops.io.dump`."""

    name = "skops"
    kinds = ("skops",)

    def read(self, path: Path, spec: ModelSpec) -> Model:
        with unpickling():
            skops = extra("skops.io", "sklearn", "A skops file")
            held = skops.get_untrusted_types(file=path)
            if doubtful := [name for name in held if name not in _TREES]:
                require_trust(spec, f"it holds {listed(doubtful)}, which skops does not vouch for", "export to ONNX")
            estimator = skops.load(path, trusted=held)
        return adopt(estimator, spec)


class Joblib(WholeModelFormat):
    """An estimator from `joblib.dump` or `pickle.dump`."""

    name = "joblib"
    kinds = ("pickle",)

    def read(self, path: Path, spec: ModelSpec) -> Model:
        require_trust(spec, "it is a pickle", "save it with skops, or export to ONNX")
        with unpickling():
            estimator = extra("joblib", "sklearn", "A joblib file").load(path)
        return adopt(estimator, spec)
