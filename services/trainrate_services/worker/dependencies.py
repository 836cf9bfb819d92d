"""Finds a missing package at planning, by reading a workload's imports without running them."""

import ast
import importlib
import os
import shutil
import sys
from collections.abc import Iterator
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from trainrate.errors import JobError
from trainrate.results.failures import missing_compiler, missing_package
from trainrate.spec.spec import Settings
from trainrate.spec.training import FP8_PRECISIONS
from trainrate.spec.workload import Workload

_OWN_PACKAGES = ("trainrate", "trainrate_services")


def require_torch() -> None:
    if find_spec("torch") is None:
        raise JobError.of(
            "missing_dependency",
            "torch is not installed, so nothing can train here. The light install only reads "
            "results and drives a coordinator (--target). For the full install, give pip "
            "trainrate's checkout, git URL or wheel.",
        )


def check_dependencies(workload: Workload, settings: Settings, *, on_cpu: bool) -> None:
    packages = {*imported_packages(workload), *workload.spec.requires(settings.params)}
    if settings.training and settings.training.precision in FP8_PRECISIONS:
        packages.add("torchao")
    for package in sorted(packages):
        if package not in sys.modules and find_spec(package) is None:
            raise missing_package(package, workload.name)
    if settings.training and settings.training.compile:
        # Inductor writes C++ for a CPU, and Triton builds its launchers from C.
        chosen, *usual = ("CXX", "g++", "clang++") if on_cpu else ("CC", "gcc", "clang")
        if not any(map(shutil.which, [os.environ[chosen]] if chosen in os.environ else usual)):
            raise missing_compiler()


def imported_packages(workload: Workload) -> Iterator[str]:
    """Those that train.py imports whatever its parameters, itself or through our or its modules."""
    folder = Path(workload.source)
    if not folder.is_absolute():
        folder = _folder_of(workload.source)
    files = [path for path in [folder / "train.py"] if path.is_file()]
    for file in files:
        imports = _imports(file, file.stat().st_mtime_ns)
        if imports is None and file.is_relative_to(folder):
            return
        for level, parts in imports or ():
            if level:
                base = file.parents[min(level, len(file.parents)) - 1]
            elif parts[0] in _OWN_PACKAGES:
                base = _folder_of(parts[0]).parent
            elif (folder / parts[0]).is_dir() or (folder / f"{parts[0]}.py").is_file():
                base = folder
            else:
                yield parts[0]
                continue
            for name in parts:
                found = (base / f"{name}.py", (base := base / name) / "__init__.py")
                files.extend(path for path in found if path not in files and path.is_file())


def _folder_of(package: str) -> Path:
    return Path(importlib.import_module(package).__path__[0])


@lru_cache(maxsize=1024)
def _imports(file: Path, modified: int) -> list[tuple[int, list[str]]] | None:
    """The leading dots and the name of each unconditional one. None if only running it can tell."""
    try:
        source = file.read_bytes()
        module = ast.parse(source)
    except (OSError, SyntaxError, ValueError):
        return None
    if any(sign in source for sign in (b"sys.path", b"sys.modules", b"addsitedir")):
        return None
    statements = list(module.body)
    for node in module.body:
        if isinstance(node, ast.FunctionDef) and node.name == "train":
            statements += node.body
    found = []
    for node in statements:
        if isinstance(node, ast.Import):
            found += [(0, alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = node.module.split(".") if node.module else []
            found += [(node.level, [*package, alias.name]) for alias in node.names]
    return found
