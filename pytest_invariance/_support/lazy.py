"""Heavy libraries, imported on first use: collecting a contract must not pay for them."""

from __future__ import annotations

import gc
import importlib
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

from pytest_invariance.errors import InvarianceError

__all__ = [
    "Array",
    "collector_paused",
    "extra",
    "imported_quickly",
    "is_instance",
    "is_module",
    "is_tensor",
    "np",
    "pd",
    "special",
    "torch",
    "torch_is_safe",
    "torch_version",
]


@contextmanager
def collector_paused() -> Iterator[None]:
    """Imports make a million objects and no garbage, and the collector would scan them again and again."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def imported_quickly(name: str) -> ModuleType:
    with collector_paused():
        return importlib.import_module(name)


class _Deferred:
    def __init__(self, name: str) -> None:
        self._name = name
        self._module: ModuleType | None = None

    def __getattr__(self, attribute: str) -> Any:
        # Tools that scan a module's globals ask for dunders, and must not set off the import.
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        if self._module is None:  # not from `sys.modules`, which may hold one that another thread is still importing
            self._module = imported_quickly(self._name)
        return getattr(self._module, attribute)


if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    import torch
    from scipy import special

    Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
else:
    np, pd, torch, special = map(_Deferred, ["numpy", "pandas", "torch", "scipy.special"])
    Array = Any


def is_instance(value: object, module: str, *names: str) -> bool:
    """Of a class of a library, without importing one that the user's code did not."""
    return module in sys.modules and isinstance(value, tuple(getattr(sys.modules[module], name) for name in names))


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_module(value: object) -> TypeGuard[torch.nn.Module]:
    """Like `is_tensor`, it does not import torch."""
    return "torch" in sys.modules and isinstance(value, torch.nn.Module)


def extra(module: str, name: str, purpose: str) -> ModuleType:
    """Imports a module of the optional extra `name`."""
    try:
        return imported_quickly(module)
    except ModuleNotFoundError as error:
        raise InvarianceError(
            f"{purpose} needs {error.name}, which is not installed.\n"
            f'Install it with: pip install "{_requirement(name)}"'
        ) from None


def _requirement(extra_name: str) -> str:
    """The project is on no index, so the command names the place that it was installed from."""
    import json
    from importlib import metadata
    from urllib.parse import urlsplit

    origin = json.loads(metadata.distribution("pytest-invariance").read_text("direct_url.json") or "{}")
    if "url" not in origin:
        return f"path/to/pytest-invariance[{extra_name}]"
    url = urlsplit(origin["url"])
    without_password = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
    vcs = f"{origin['vcs_info']['vcs']}+" if "vcs_info" in origin else ""
    return f"pytest-invariance[{extra_name}] @ {vcs}{without_password}"


_FIRST_SAFE_TORCH = (2, 10)


def torch_version() -> str:
    return str(imported_quickly("torch").__version__)


def torch_is_safe() -> bool:
    return tuple(map(int, re.findall(r"\d+", torch_version())[:2])) >= _FIRST_SAFE_TORCH
