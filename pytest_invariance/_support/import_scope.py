"""Each contract imports from its own folder, even where two folders have modules of one name."""

from __future__ import annotations

import ast
import importlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType

from pytest_invariance._support.usercode import is_users_file

_NEVER_HIDDEN = {*sys.stdlib_module_names, "conftest", "pytest_invariance", "__main__"}


def _home(module: object) -> Path | None:
    """The entry of `sys.path` that a top-level module was found in."""
    attributes = getattr(module, "__dict__", {})
    with suppress(KeyError, TypeError):
        location = next(iter(attributes.get("__path__") or ()), None) or attributes["__file__"]
        return Path(location).parent
    return None


def _take(tops: set[str]) -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.partition(".")[0] in tops] if tops else []
    return {name: sys.modules.pop(name) for name in names}


class ImportScope:
    def __init__(self, folders: Iterable[Path]) -> None:
        self.folders = list(dict.fromkeys(folders))
        self._own: dict[str, ModuleType] = {}
        self._added: list[str] = []
        self._active = False

    @contextmanager
    def active(self) -> Iterator[None]:
        """A module that a conftest has imported from the same file is shared, so that its patches hold."""
        if self._active:
            yield
            return
        path, self._active = list(sys.path), True
        importlib.invalidate_caches()
        hidden = _take(self._shadowed() | {name.partition(".")[0] for name in self._own})
        before = set(sys.modules)
        sys.modules.update(self._own)
        sys.path[:] = [*map(str, self.folders), *self._added, *path]
        try:
            yield
        finally:
            ours = [entry for entry in sys.path if entry not in path and is_users_file(f"{entry}/")]
            self._added = [entry for entry in ours if Path(entry) not in self.folders]
            private = {Path(entry).resolve() for entry in ours}
            new = (name for name in sys.modules.keys() - before if "." not in name)
            tops = {name for name in new if (home := _home(sys.modules[name])) and home.resolve() in private}
            self._own = _take(tops | {name.partition(".")[0] for name in hidden})
            sys.modules.update(hidden)
            sys.path[:] = [*path, *(entry for entry in sys.path if entry not in path and entry not in ours)]
            self._active = False

    def _shadowed(self) -> set[str]:
        """Loaded modules that these folders have another file for."""
        names = {item.name.partition(".")[0] for folder in self.folders for item in folder.iterdir()}
        shadowed = set()
        for name in (names & sys.modules.keys()) - _NEVER_HIDDEN:
            spec, loaded = PathFinder.find_spec(name, list(map(str, self.folders))), sys.modules[name]
            file = getattr(loaded, "__file__", None)
            if spec and (Path(spec.origin).resolve() != Path(file or "").resolve() if spec.origin else not file):
                shadowed.add(name)
        return shadowed


def project_sources(roots: Iterable[ModuleType]) -> list[bytes]:
    """The source of these modules and of the project's own that they import, whatever else is loaded."""
    sources: dict[str, bytes] = {}
    waiting = list(roots)
    while waiting:
        module = waiting.pop()
        file = getattr(module, "__file__", None) or ""
        if file in sources or not file.endswith(".py") or not is_users_file(file):
            continue
        with suppress(OSError, SyntaxError, ImportError):
            sources[file] = Path(file).read_bytes().replace(b"\r\n", b"\n")
            waiting += [sys.modules[name] for name in _imports(sources[file], module) if name in sys.modules]
    return sorted(sources.values())


def _imports(source: bytes, module: ModuleType) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.__package__)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
