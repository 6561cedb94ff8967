"""Randomness that belongs to a row: a hash of a key and the row's number, so no batch or order can change it."""

from __future__ import annotations

import hashlib
import random
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pytest_invariance.columns import python_value
from pytest_invariance.lazy import Array, np, special, torch


def key_of(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=8).digest())


def mixed(keys: Array | int, counters: Array | int) -> Array:
    """SplitMix64: the output at position `counters` of the stream seeded with `keys`."""
    u64 = np.uint64
    state = np.atleast_1d(np.asarray(counters).astype(u64)) * u64(0x9E3779B97F4A7C15) + np.asarray(keys, u64)
    state = (state ^ (state >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> u64(27))) * u64(0x94D049BB133111EB)
    return np.asarray(state ^ (state >> u64(31)))


@dataclass(frozen=True)
class Draws:
    """All that one transform drew for some rows: each row's parameters, and the source of its other randomness."""

    rows: Array
    keys: Array
    parameters: Mapping[str, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> Array:
        return self.parameters[name]

    @cached_property
    def seeds(self) -> Array:
        return mixed(self.keys, self.rows)

    def uniform(self, stream: str) -> Array:
        """One number a row, strictly between 0 and 1. Streams of different names are independent."""
        return np.asarray(((mixed(self.seeds, key_of(stream)) >> np.uint64(12)) + 0.5) / 2.0**52)

    def normal(self, stream: str) -> Array:
        return np.asarray(special.ndtri(self.uniform(stream)))

    def generator(self, index: int) -> np.random.Generator:
        """A new generator for one row: each call repeats the same numbers."""
        return np.random.default_rng(int(self.seeds[index]))

    def of(self, index: int) -> dict[str, Any]:
        return {name: python_value(values[index]) for name, values in self.parameters.items()}

    def take(self, indices: Array) -> Draws:
        parameters = {name: values[indices] for name, values in self.parameters.items()}
        return Draws(self.rows[indices], self.keys[indices], parameters)


def _accelerator() -> Any:
    """`torch.cuda` or its like, if torch is in use and the machine has one."""
    if "torch" not in sys.modules or not torch.accelerator.is_available():
        return None
    return torch.get_device_module(torch.accelerator.current_accelerator())


def _seed_every_device(accelerator: Any, seed: int) -> None:
    """Where CUDA has not started, torch keeps the seed until it does."""
    getattr(accelerator, "manual_seed_all", accelerator.manual_seed)(seed)


def seed_globals(seed: int) -> None:
    """For the user's code and its libraries, which draw from the global generators."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if "torch" in sys.modules:
        torch.default_generator.manual_seed(seed % 2**63)
    if accelerator := _accelerator():
        _seed_every_device(accelerator, seed % 2**63)


@contextmanager
def globals_restored() -> Iterator[None]:
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        if "torch" in sys.modules:
            restore.callback(torch.set_rng_state, torch.get_rng_state())
        accelerator = _accelerator()
        if accelerator and getattr(accelerator, "is_initialized", lambda: True)():
            for index in range(accelerator.device_count()):
                restore.callback(accelerator.set_rng_state, accelerator.get_rng_state(index), index)
        elif accelerator:  # reading its state would start it, and it has drawn nothing since torch was last seeded
            restore.callback(_seed_every_device, accelerator, torch.initial_seed())
        yield
