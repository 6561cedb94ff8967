"""Makes a process import another revision of the project, however today's is installed."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from urllib.parse import urlparse
from urllib.request import url2pathname

from pytest_invariance._support.usercode import is_users_file
from pytest_invariance.errors import InvarianceError


@dataclass(frozen=True)
class RevisionImporter:
    """A finder for `sys.meta_path`, which sends whatever would come from today's tree to the revision's copy."""

    today: Path
    copy: Path

    def in_copy(self, location: str | Path) -> Path | None:
        """The counterpart of a path of today's project. An environment inside the project is no part of it."""
        path = Path(location).resolve()
        if not (path.is_relative_to(self.today) and is_users_file(f"{path}/")):
            return None
        return self.copy / path.relative_to(self.today)

    def install(self, path: Sequence[str]) -> frozenset[Path]:
        """`path` is today's `sys.path`. Returns the files of any installed copy of today's project."""
        projects = self._installed_projects()
        roots = [str(root) for folder in [*projects, self.copy] for root in (folder / "src", folder)]
        moved = [str(self.in_copy(entry) or entry) for entry in path]
        # The project's folders keep their order. Its other roots follow, before any library of the same name.
        own = [entry for entry in moved if Path(entry).is_relative_to(self.copy)]
        libraries = [entry for entry in moved if entry not in own and "-packages" in Path(entry).name]
        sys.path[:] = dict.fromkeys([*(entry for entry in moved if entry not in libraries), *roots, *libraries])
        sys.meta_path.insert(0, self)
        return frozenset(Path(str(file.locate())) for each in projects.values() for file in each.files or ())

    def _installed_projects(self) -> dict[Path, metadata.Distribution]:
        """Those that pip installed from a folder of today's tree, by that folder's counterpart."""
        found = {}
        for distribution in metadata.distributions():
            url = urlparse(json.loads(distribution.read_text("direct_url.json") or "{}").get("url", ""))
            if url.scheme == "file" and (folder := self.in_copy(url2pathname(url.path))):
                found[folder] = distribution
        return found

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        finders = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec is None:
            return None
        if spec.has_location and spec.origin and (file := self.in_copy(spec.origin)):
            if not file.is_file():
                raise ModuleNotFoundError(f"that revision has no {file.relative_to(self.copy).as_posix()}", name=name)
            return spec_from_file_location(name, file)
        folders = [self.in_copy(folder) for folder in spec.submodule_search_locations or ()]
        if not spec.has_location and any(folders):  # a namespace package
            return PathFinder.find_spec(name, [str(folder.parent) for folder in folders if folder])
        return spec

    def refuse_todays_code(self, modules: Sequence[str], installed: frozenset[Path]) -> None:
        """The last word, for code that got past the finder."""
        for name in modules:
            file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
            ours = name.partition(".")[0] == "pytest_invariance" or name.startswith(("_editable", "__editable"))
            if file and not ours and (Path(file) in installed or (Path(file).is_absolute() and self.in_copy(file))):
                raise InvarianceError(
                    f"it imported {name} from {file}, which is today's code, so it would not be that revision. Have "
                    "it import the project by name and not by an absolute path, and install the project with "
                    "`pip install -e`."
                )
