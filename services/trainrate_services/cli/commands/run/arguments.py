"""Reads what `trainrate run` was given besides its own options."""

import itertools
import os
import re
from pathlib import Path

from trainrate.errors import UsageError
from trainrate.files.values import expand_home
from trainrate.results.runs import read_run
from trainrate.results.saved import RUN_FILE
from trainrate.spec.bounds import check_text
from trainrate.spec.workload import Workload
from trainrate.v1.coordinator_pb2 import CoordinatorServiceRunRequest
from trainrate_services.cli.lookup import find_workload, is_folder
from trainrate_services.coordinator.fabric.planning import topology_path
from trainrate_services.coordinator.fabric.topology import read_topology
from trainrate_services.suites import read_suite, suite_names
from trainrate_services.suites.fields import param_value

_FLAG = re.compile(r"--?[A-Za-z]")


def split_words(words: list[str]) -> tuple[list[str], dict[str, str | bool]]:
    """The workloads, then `--name value`, `--name=value` and `--switch` as parameters."""
    for word in words:
        check_text("An argument", word)
    workloads = list(itertools.takewhile(lambda word: not _FLAG.match(word), words))
    params: dict[str, str | bool] = {}
    waiting = None
    for word in words[len(workloads) :]:
        if _FLAG.match(word):
            flag, equals, value = word.partition("=")
            name = flag.lstrip("-").replace("-", "_")
            params[name] = value if equals else True
            waiting = None if equals else name
        elif waiting:
            params[waiting], waiting = word, None
        else:
            raise UsageError(f"{word!r} belongs to no parameter. Name workloads before parameters.")
    return workloads, params


def complete_request(
    request: CoordinatorServiceRunRequest,
    words: list[str],
    suite: str,
    resume: Path | None,
    *,
    remote: bool,
) -> tuple[list[Workload], list[str]]:
    """Add the workloads and parameters. Returns the user's own workloads, and any notices."""
    names, params = split_words(words)
    request.params.update({name: param_value(value) for name, value in params.items()})
    folders: dict[str, Workload] = {}
    notices: list[str] = []

    def name_of(word: str, relative_to: Path) -> str:
        if not is_folder(word):
            return word
        if remote:
            raise UsageError(
                f"A folder cannot be sent to a coordinator. Run `trainrate serve {word}` on the "
                "node, and give the coordinator that worker."
            )
        workload = find_workload(expand_home(word), relative_to)
        if folders.setdefault(workload.name, workload).source != workload.source:
            raise UsageError(f"Two folders are named {workload.name}. Rename one.")
        return workload.name

    request.workloads.extend(name_of(word, Path()) for word in names)
    if resume:
        if suite or not all(map(is_folder, names)):
            raise UsageError("--resume takes its workloads from the saved run. Name only folders.")
        request.ClearField("workloads")
    elif suite and suite not in suite_names() and Path(suite, RUN_FILE).is_file():
        request.custom_suite.CopyFrom(read_run(Path(suite, RUN_FILE)).suite)
    elif (
        suite
        and suite not in suite_names()
        and (set(suite) & {"/", "."} or os.access(suite, os.F_OK))
    ):
        custom, notices = read_suite(Path(suite))
        for entry in custom.workloads:
            entry.workload = name_of(entry.workload, Path(suite).parent)
        request.custom_suite.CopyFrom(custom)
    else:
        check_text("--suite", suite)
        request.suite = suite
    if remote:
        _send_topology(request)
    if request.options.HasField("data") and not request.options.data:
        raise UsageError("--data is empty. Name a dataset, or leave it out for synthetic data.")
    if request.options.data and not remote:  # so that --resume works from any folder
        request.options.data = str(Path(request.options.data).absolute())
    return list(folders.values()), notices


def _send_topology(request: CoordinatorServiceRunRequest) -> None:
    """The coordinator cannot see this machine's files. Any other it looks for among its own."""
    entries = [entry for entry in request.custom_suite.workloads if entry.workload == "fabric"]
    if entries or "fabric" in request.workloads or request.suite or request.HasField("acceptance"):
        for params in (*(entry.params for entry in entries), request.params):
            if (path := topology_path(params)) and path.exists():
                request.ClearField("topology")
                request.topology.extend(read_topology(path))
