"""Files that hold a fitted estimator."""

from __future__ import annotations

from pytest_invariance.batch import Dataset
from pytest_invariance.errors import listed
from pytest_invariance.lazy import extra
from pytest_invariance.loaders.models.archives import opened, require_trust, stands_alone
from pytest_invariance.loaders.models.base import Model, ModelFormat
from pytest_invariance.loaders.models.objects import adopt
from pytest_invariance.loaders.models.spec import ModelSpec
from pytest_invariance.loaders.models.torch_files import unpickling


class Skops(ModelFormat):
    """A scikit-learn estimator from `skops.io.dump`."""

    name = "skops"

    def accepts(self, spec: ModelSpec) -> bool:
        return stands_alone(spec, "skops")

    def load(self, spec: ModelSpec, data: Dataset) -> Model:
        with opened(spec) as path:
            with unpickling():
                skops = extra("skops.io", "sklearn", "A skops file")
                if untrusted := skops.get_untrusted_types(file=path):
                    require_trust(
                        spec, f"it holds {listed(untrusted)}, which skops does not vouch for", "export to ONNX"
                    )
                estimator = skops.load(path, trusted=untrusted)
            return adopt(estimator, spec)


class Joblib(ModelFormat):
    """An estimator from `joblib.dump` or `pickle.dump`."""

    name = "joblib"

    def accepts(self, spec: ModelSpec) -> bool:
        return stands_alone(spec, "pickle")

    def load(self, spec: ModelSpec, data: Dataset) -> Model:
        with opened(spec) as path:
            require_trust(spec, "it is a pickle", "save it with skops, or export to ONNX")
            with unpickling():
                estimator = extra("joblib", "sklearn", "A joblib file").load(path)
            return adopt(estimator, spec)
