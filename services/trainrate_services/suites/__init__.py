"""Suites: the built-in ones in this folder, users' YAML files, and the 2020 suite's profiles."""

from pathlib import Path

from trainrate.errors import UsageError, unknown_name
from trainrate.files.documents import read_document
from trainrate.files.values import expand_home
from trainrate.v1.request_pb2 import Suite, SuiteEntry
from trainrate_services.suites import milarun
from trainrate_services.suites.fields import in_file, set_fields
from trainrate_services.workloads import builtin_workload, workload_names

DEFAULT_SUITE = "quick"
_FOLDER = Path(__file__).parent


def suite_names() -> list[str]:
    return sorted(["all", *(path.stem for path in _FOLDER.glob("*.yaml"))])


def builtin_suite(name: str) -> Suite:
    if name not in suite_names():
        raise unknown_name("suite", name, suite_names())
    if name == "all":
        return Suite(workloads=map(_entry_in_all, workload_names()))
    return read_suite(_FOLDER / f"{name}.yaml")[0]


def _entry_in_all(workload: str) -> SuiteEntry:
    """A workload that is spread over several devices by default measures the links between them."""
    placement = builtin_workload(workload).spec.placement
    is_of_storage = workload == "checkpoint"  # which one device can measure
    return SuiteEntry(
        workload=workload,
        min_devices=2 if placement in ("together", "per_node") and not is_of_storage else 0,
        min_nodes=2 if placement == "pairs" else 0,
    )


def read_suite(path: Path) -> tuple[Suite, list[str]]:
    """A suite file or a milarun profile, told apart by content, with any notices."""
    document, notices = read_document(path, keep_spelling=True), list[str]()
    suite = Suite()
    with in_file(path):
        if milarun.is_profile(document):
            weights = {entry.name: entry.weight for entry in builtin_suite("classic").workloads}
            document, notices = milarun.profile_as_suite(document, weights)
        if not isinstance(document, dict) or not isinstance(document.get("workloads"), list):
            raise UsageError("A suite has a list under `workloads:`.")
        document["workloads"] = [
            {"workload": entry} if isinstance(entry, str) else entry
            for entry in document["workloads"]
        ]
        set_fields(suite, document)
    for options in (suite.options, *(entry.options for entry in suite.workloads)):
        if options.data:
            options.data = expand_home(options.data)
    return suite, notices
