"""A text as one vector, pooled as sentence-transformers would pool it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from pytest_invariance.batch import Batch, Dataset
from pytest_invariance.errors import InvarianceError, listed
from pytest_invariance.lazy import torch
from pytest_invariance.loaders.models.base import Stated
from pytest_invariance.loaders.models.huggingface.source import Source
from pytest_invariance.loaders.models.huggingface.text import TextTask


def _mean(states: Any, weights: Any) -> Any:
    return (states * weights[..., None]).sum(1) / weights.sum(1, keepdim=True)


def _at(states: Any, positions: Any) -> Any:
    return states[torch.arange(len(states)), positions]


# In the order that sentence-transformers joins them, each under its newer and its older name.
_POOLINGS: dict[tuple[str, str], Callable[[Any, Any], Any]] = {
    ("cls", "cls_token"): lambda states, mask: _at(states, mask.argmax(1)),
    ("max", "max_tokens"): lambda states, mask: states.masked_fill(mask[..., None] == 0, -torch.inf).amax(1),
    ("mean", "mean_tokens"): _mean,
    ("mean_sqrt_len_tokens",) * 2: lambda states, mask: _mean(states, mask) * mask.sum(1, keepdim=True).sqrt(),
    ("weightedmean", "weightedmean_tokens"): lambda states, mask: _mean(states, mask * mask.cumsum(1)),
    ("lasttoken",) * 2: lambda states, mask: _at(states, mask.cumsum(1).argmax(1)),
}


def sentence_steps(source: Source) -> dict[str, str]:
    """The steps of a sentence-transformers model, each with its folder. Empty for any other model."""
    return {step["type"].rpartition(".")[2]: step["path"] for step in source.settings("modules.json") or []}


def _poolings(settings: Mapping[str, Any]) -> list[Callable[[Any, Any], Any]]:
    named = settings.get("pooling_mode") or []
    named = [named] if isinstance(named, str) else named
    return [pool for (new, old), pool in _POOLINGS.items() if new in named or settings.get(f"pooling_mode_{old}")]


class TextEmbedder(TextTask):
    auto_class = "AutoModel"
    unused_layers = ("pooler",)
    stated = Stated("embeddings")

    def __init__(self, source: Source, data: Dataset) -> None:
        steps = sentence_steps(source)
        if others := steps.keys() - {"Transformer", "Pooling", "Normalize"}:
            raise InvarianceError(
                f"its sentence-transformers step {listed(sorted(others))} is not built in. "
                "Return `SentenceTransformer(name).encode` from a `load` function."
            )
        pooling = source.settings(f"{steps['Pooling']}/config.json") if "Pooling" in steps else {"pooling_mode": "mean"}
        self._poolings, self._normalises = _poolings(pooling or {}), "Normalize" in steps
        if not self._poolings:
            raise InvarianceError(f"{steps['Pooling']}/config.json is missing, or names no known pooling. Restore it.")
        super().__init__(source, data)
        settings = (source.settings("sentence_bert_config.json") if steps else None) or {}
        self.tokens.limit = min(filter(None, [settings.get("max_seq_length"), self.tokens.limit]), default=None)

    def forward(self, prepared: Any) -> Any:
        return self.call(self.module.get_encoder() if self.module.config.is_encoder_decoder else self.module, prepared)

    def decode(self, outputs: Any, encoded: Any, batch: Batch) -> Any:
        states = outputs.last_hidden_state.float()
        mask = encoded.get("attention_mask") if isinstance(encoded, Mapping) else None
        mask = torch.as_tensor(torch.ones(states.shape[:2]) if mask is None else mask).to(states)
        vectors = torch.cat([pool(states, mask) for pool in self._poolings], dim=1)
        return torch.nn.functional.normalize(vectors) if self._normalises else vectors
