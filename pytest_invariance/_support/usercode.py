"""Calling the user's own code, so that whatever it does ends in a result or in an error that shows its frames."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import re
import sys
import sysconfig
import traceback
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from pytest_invariance._support.redaction import REDACTED, is_redacting
from pytest_invariance._support.wording import quoted, shortened, unknown
from pytest_invariance.errors import InvarianceError, SourceLine, located, shown_path

_MOST_FRAMES = 6
_NOT_THE_USERS = (str(Path(__file__).parents[1]) + os.sep, sysconfig.get_path("stdlib") + os.sep, "<")


def is_users_file(file: str) -> bool:
    installed = {"site-packages", "dist-packages"} & set(Path(file).parts)
    return not (installed or file.startswith(_NOT_THE_USERS) or file.endswith((".pyx", ".pxi")))


def format_user_error(error: BaseException) -> str:
    """The error, under the user's own frames only."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users_file(frame.filename)]
    lines = [
        f"  {shown_path(Path(frame.filename))}:{frame.lineno} in {frame.name}\n    {frame.line}"
        for frame in frames[-_MOST_FRAMES:]
    ]
    message = REDACTED if is_redacting() else shortened(str(error), 2000)
    return "\n".join([*lines, f"{type(error).__name__}: {message}"])


@contextmanager
def guarded(what: str) -> Iterator[None]:
    """`sys.exit(0)` and `pytest.skip()` are caught too: either would leave the build green."""
    try:
        yield
    except (InvarianceError, KeyboardInterrupt):
        raise
    except BaseException as error:
        raise InvarianceError(f"{what} failed:\n{format_user_error(error)}") from error


@contextmanager
def no_silent_exit() -> Iterator[None]:
    """`os._exit(0)` would end pytest with a green exit code. Forked children may still use it."""
    real, parent = os._exit, os.getpid()

    def refuse(status: int) -> None:
        if status == 0 and os.getpid() == parent:
            raise SystemExit("os._exit(0) was called")
        real(status)

    os._exit = refuse  # type: ignore[assignment]
    try:
        yield
    finally:
        os._exit = real


@dataclass(frozen=True)
class Function:
    """`module:name` or `path/to/file.py:name`, imported when it is first needed."""

    module_name: str
    name: str
    place: SourceLine | None = None

    @classmethod
    def parse(cls, text: str, place: SourceLine | None) -> Function:
        module, _, name = text.rpartition(":")
        dotted = r"[^\W\d][\w-]*(\.[\w-]+)*"
        if not (re.fullmatch(dotted, name) and (module.endswith(".py") or re.fullmatch(dotted, module))):
            guess = ":".join(text.rsplit(".", 1)) if "." in text and ":" not in text else "model:predict"
            raise ValueError(f"{quoted(text)} should be module:name or path/to/file.py:name, such as {quoted(guess)}.")
        return cls(module, name, place)

    def __str__(self) -> str:
        return f"{self.module_name}:{self.name}"

    def module(self) -> ModuleType:
        with located(self.place), guarded(f"importing {self}"):
            if self.module_name.endswith(".py"):
                return self._module_from_file()
            try:
                return importlib.import_module(self.module_name)
            except ModuleNotFoundError as error:
                if not f"{self.module_name}.".startswith(f"{error.name}."):
                    raise
                raise InvarianceError(
                    f"{self}: there is no module {quoted(self.module_name)} in the contract's folder, pytest's rootdir "
                    "or the environment. Check the name, or write path/to/file.py:name."
                ) from None

    def _module_from_file(self) -> ModuleType:
        folder = self.place.file.parent if self.place else Path.cwd()
        file = (folder / self.module_name.replace("\\", "/")).resolve()
        if not file.is_file():
            raise InvarianceError(f"{self}: there is no file {shown_path(file)}. Paths start at the contract's folder.")
        if str(file.parent) not in sys.path:
            sys.path.append(str(file.parent))  # for its sibling imports; the contract's scope undoes this
        name = f"_invariance_{zlib.crc32(bytes(file)):x}_{file.stem}"
        if name not in sys.modules:
            spec = importlib.util.spec_from_file_location(name, file)
            assert spec and spec.loader
            sys.modules[name] = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(sys.modules[name])
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]

    def load(self) -> Callable[..., Any]:
        found: Any = self.module()
        for part in self.name.split("."):
            if not hasattr(found, part):
                names = [name for name in dir(found) if not name.startswith("_")]
                raise InvarianceError(f"{self}: {unknown('name', part, names)}", self.place)
            found = getattr(found, part)
        if not (callable(found) or hasattr(found, "predict")):
            raise InvarianceError(f"{self} is a {type(found).__name__}. Name a function or a class.", self.place)
        function: Callable[..., Any] = found
        return function

    def takes(self, parameter: str) -> bool:
        """Whether its signature names this parameter. `**` stands for keywords of any name."""
        try:
            own = inspect.signature(self.load()).parameters
        except ValueError:  # compiled functions may have no signature
            return parameter == "**"
        return parameter in own or (parameter == "**" and any(each.kind is each.VAR_KEYWORD for each in own.values()))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function = self.load()
        with located(self.place), guarded(str(self)):
            return function(*args, **kwargs)
