"""Runs in every Python process of the command, and does little until that imports torch."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType

from . import FOLDER, PACKAGE, PYTHON_STARTED, TORCH_IMPORTED


def start() -> None:
    _note(PYTHON_STARTED)
    others = [entry for entry in sys.path if not os.access(Path(entry, PACKAGE), os.F_OK)]
    sys.path[:] = [*others, str(FOLDER.parent)]
    sys.meta_path.insert(0, _AfterImport("torch", _hook_torch))
    atexit.register(_report_exception)
    # The environment's own, which ours has hidden.
    if (spec := PathFinder.find_spec("sitecustomize", others)) and spec.loader:
        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


class _AfterImport:
    """A finder that leaves the finding to the others, and adds a call to the module's loading."""

    def __init__(self, name: str, then: Callable[[], None]) -> None:
        self._name, self._then = name, then

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name and self in sys.meta_path:
                    sys.meta_path.remove(self)
                    self._then()

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def _hook_torch() -> None:
    _note(TORCH_IMPORTED)
    try:
        from .patches import install

        install()
    except (AttributeError, ImportError) as error:
        print(f"trainrate cannot measure with this torch: {error}", file=sys.stderr)


def _report_exception() -> None:
    """The interpreter keeps an exception that nothing caught."""
    if isinstance(error := getattr(sys, "last_value", None), Exception):
        import traceback

        from .channel import Channel, Crash

        summary = f"{type(error).__name__}: {error}"
        lines = traceback.format_exception(type(error), error, error.__traceback__)
        Channel().send(Crash(os.getpid(), _valid(summary), _valid("".join(lines))))


def _valid(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _note(event: str) -> None:
    with suppress(OSError):
        (FOLDER.parent / event).touch()
