"""The built-in workloads: every folder here that holds a spec.py."""

from pathlib import Path

from trainrate.errors import unknown_name
from trainrate.spec.workload import Workload, load_workload


def workload_names() -> list[str]:
    return sorted(spec.parent.name for spec in Path(__file__).parent.glob("*/spec.py"))


def builtin_workload(name: str) -> Workload:
    if name not in workload_names():
        raise unknown_name("workload", name, workload_names())
    return load_workload(f"{__name__}.{name}")
