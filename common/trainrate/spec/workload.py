"""Loads a workload: a package or a folder that holds spec.py and train.py."""

import hashlib
import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

from trainrate.errors import UsageError
from trainrate.spec.spec import Spec, all_fields


@dataclass(frozen=True)
class Workload:
    name: str
    #: A package's dotted name, or a folder's absolute path.
    source: str
    spec: Spec[Any]

    def import_train(self) -> Callable[..., Any]:
        """Its `train` function. This imports torch."""
        train: Callable[..., Any] = importlib.import_module(f"{_package(self.source)}.train").train
        return train


def load_workload(source: str) -> Workload:
    folder = Path(source)
    if not folder.is_absolute():
        spec = importlib.import_module(f"{source}.spec").SPEC
        return Workload(source.rpartition(".")[2], source, spec)
    for name in ("spec.py", "train.py"):
        if not (folder / name).is_file():
            raise UsageError(f"{folder} has no {name}. A workload holds spec.py and train.py.")
    try:
        spec = getattr(importlib.import_module(f"{_package(source)}.spec"), "SPEC", None)
    except Exception as error:
        raise UsageError(f"{folder / 'spec.py'}: {type(error).__name__}: {error}") from error
    if not isinstance(spec, Spec):
        raise UsageError(f"{folder / 'spec.py'} must set SPEC = Spec(Params, ...).")
    all_fields(spec)  # refuses a parameter that is badly declared
    return Workload(folder.name, source, spec)


def _package(source: str) -> str:
    """Make a folder a package, so that both `from .spec import` and `from spec import` work."""
    if not Path(source).is_absolute():
        return source
    name = f"_trainrate_folder_{hashlib.sha256(source.encode()).hexdigest()[:12]}"
    if name not in sys.modules:
        package = ModuleSpec(name, None, is_package=True)
        package.submodule_search_locations = [source]
        sys.modules[name] = module_from_spec(package)
        sys.path.append(source)
    return name
