"""Running anything with scikit-learn's interface."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pytest_invariance.columns import untensored
from pytest_invariance.errors import InvarianceError, listed, plural, quoted
from pytest_invariance.fields import name_of
from pytest_invariance.lazy import Array, np, pd
from pytest_invariance.loaders.models.base import Model, Stated
from pytest_invariance.loaders.models.spec import ModelSpec


class EstimatorModel(Model):
    def __init__(self, estimator: Any, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.estimator = estimator
        classes = getattr(estimator, "classes_", None)
        multilabel = _has_several_targets(classes) or bool(getattr(estimator, "multilabel_", False))
        named = classes is not None and not _has_several_targets(classes)
        self._own_classes = [name_of(name) for name in np.asarray(classes).tolist()] if named else []
        own_output = _own_output(estimator, classifies=classes is not None)
        self._output = spec.output or own_output
        # `output: labels` could not tell the class named 1 from the class at index 1, so it gets no numbers.
        unnamed = self._output == "labels" and not spec.classes and all(map(str.isdecimal, self._own_classes))
        self.state(Stated(own_output, None if unnamed else self._own_classes or None, multilabel))

    @property
    def columns(self) -> list[str] | None:
        """The names of the columns that it was fitted with."""
        names = [str(name) for name in getattr(self.estimator, "feature_names_in_", [])]
        return None if all(name.startswith("Column_") for name in names) else names  # LightGBM's names for no names

    def forward(self, prepared: Any) -> Any:
        if isinstance(prepared, Mapping) and hasattr(self.estimator, "feature_names_in_"):
            prepared = pd.DataFrame(prepared)  # such as a text and a number, for a ColumnTransformer
        inputs = self._as_fitted(prepared) if isinstance(prepared, pd.DataFrame) else untensored(prepared)
        if self._output in ("probabilities", "logits"):
            return self._scores(inputs)
        if self._output == "embeddings" or not hasattr(self.estimator, "predict"):
            features = getattr(self.estimator, "transform", None) or self.estimator.predict
            return _dense(features(inputs))
        answers = self.estimator.predict(inputs)
        return self.under_declared_names(answers) if self._output == "labels" else answers

    def _as_fitted(self, table: pd.DataFrame) -> Any:
        """Its own columns in its own order, or a bare matrix if that is what it was fitted on."""
        if (names := self.columns) is None:
            return self._as_matrix(table) if hasattr(self.estimator, "n_features_in_") else table
        spelled = {str(name).casefold(): name for name in table.columns}
        found = [name if name in table.columns else spelled.get(name.casefold()) for name in names]
        if absent := [name for name, column in zip(names, found, strict=True) if column is None]:
            raise InvarianceError(
                f"it was fitted with the column {listed(absent, quoted)}, and gets {listed(table.columns, quoted)}. "
                "Add it to the data and to data.inputs, or make it in model.preprocess."
            )
        return table[found].set_axis(names, axis=1)

    def _as_matrix(self, table: pd.DataFrame) -> Array:
        if (width := self.estimator.n_features_in_) != table.shape[1]:
            raise InvarianceError(
                f"it was fitted with {plural(width, 'column')}, and gets {table.shape[1]}: "
                f"{listed(table.columns, quoted)}. List those that it reads, in its order, in data.inputs."
            )
        return np.asarray(table.to_numpy())

    def _scores(self, inputs: Any) -> Any:
        estimator = self.estimator
        if hasattr(estimator, "predict_proba"):
            scores = estimator.predict_proba(inputs)
            if self._own_classes:
                scores = self.in_class_order(np.asarray(scores))
            elif isinstance(scores, list) and self.stated.multilabel:
                scores = _chances_of_yes(scores)
            return scores if self._output == "probabilities" else self._logits(np.asarray(scores))
        if self._output == "logits" and hasattr(estimator, "decision_function"):
            scores = np.asarray(estimator.decision_function(inputs))
            return self.in_class_order(
                np.stack([np.zeros_like(scores), scores], axis=1) if scores.ndim == 1 else scores
            )
        if self._own_classes:
            raise InvarianceError(f"{type(estimator).__name__} has no predict_proba. Write `output: labels`.")
        return estimator.predict(inputs)

    def _logits(self, probabilities: Array) -> Array:
        independent = self.stated.multilabel or self.spec.multilabel or probabilities[0].size == 1
        against = 1 - probabilities if independent else np.ones_like(probabilities)
        return np.asarray(np.log(np.maximum(probabilities, 1e-30)) - np.log(np.maximum(against, 1e-30)))


def _has_several_targets(classes: Any) -> bool:
    return isinstance(classes, list) and bool(classes) and np.ndim(classes[0]) > 0


def _own_output(estimator: Any, *, classifies: bool) -> str | None:
    if classifies:
        return "probabilities" if hasattr(estimator, "predict_proba") else "labels"
    return "values" if any(base.__name__ == "RegressorMixin" for base in type(_last_step(estimator)).__mro__) else None


def _last_step(estimator: Any) -> Any:
    inner = estimator.steps[-1][1] if hasattr(estimator, "steps") else getattr(estimator, "best_estimator_", None)
    return estimator if inner is None else _last_step(inner)


def _chances_of_yes(targets: list[Array]) -> Array:
    if any(target.shape[1] != 2 for target in targets):
        raise InvarianceError("it predicts several targets, and not each has two classes. Test one through `predict`.")
    return np.stack([target[:, 1] for target in targets], axis=1)


def _dense(features: Any) -> Any:
    return features.toarray() if hasattr(features, "toarray") else features
