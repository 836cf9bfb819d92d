"""Resolves a request into one suite, in which every entry carries all of its own settings."""

import asyncio
import typing
from collections.abc import Iterable, Mapping
from typing import Any

from trainrate.errors import JobError, UsageError, unknown_name
from trainrate.files.values import spell
from trainrate.results.old_names import OLD_NAMES
from trainrate.results.runs import struct_values, to_struct
from trainrate.results.upgrade import upgrade_workload
from trainrate.rpc.sizes import check_request
from trainrate.spec.bounds import LARGEST_NUMBER
from trainrate.spec.spec import Placement, all_fields
from trainrate.v1.coordinator_pb2 import CoordinatorServiceRunRequest
from trainrate.v1.request_pb2 import Options, Suite, SuiteEntry
from trainrate.v1.workload_pb2 import DescribeRequest, Workload
from trainrate_services.coordinator.acceptance import (
    ACCEPTANCE_SUITE,
    add_acceptance,
    is_acceptance,
    set_checks,
)
from trainrate_services.coordinator.launchers import Launcher, Nodes
from trainrate_services.coordinator.launchers.selection import expand_nodes
from trainrate_services.suites import DEFAULT_SUITE, builtin_suite, milarun
from trainrate_services.suites.fields import set_fields
from trainrate_services.workloads import builtin_workload, workload_names

MOST_REPEATS = 1000
MOST_RETESTS = 10
MOST_ENTRIES = 1000
# Two ways to say when a job stops, which exclude each other.
_FIXED_STOP = ("duration", "max_count")
_ADAPTIVE_STOP = ("min_duration", "max_duration")
_TEXT_TYPES = ("string", "choice", "path")


async def describe_workloads(
    launcher: Launcher, nodes: Nodes, names: Iterable[str]
) -> tuple[dict[str, Workload], dict[str, str]]:
    """Each from the first node that answers; for the others, why none did."""
    described: dict[str, Workload] = {}
    errors: dict[str, str] = {}

    async def describe(name: str) -> None:
        for node in (node for node, workloads in nodes.items() if name in workloads):
            try:
                answer = await launcher.describe(name, node, DescribeRequest())
            except JobError as error:
                errors[name] = str(error)
            else:
                described[name] = upgrade_workload(answer.workload)
                errors.pop(name, None)
                return

    await asyncio.gather(*map(describe, names))
    return described, errors


async def as_suite(
    request: CoordinatorServiceRunRequest, launcher: Launcher
) -> tuple[Suite, Nodes, dict[str, Workload], list[str]]:
    """The suite, its nodes and workloads, and notices about what was translated or left out."""
    check_request(request, skip=("keep", "baseline"))
    suite = _base_suite(request)
    nodes = await launcher.select(suite.nodes)
    if not nodes:
        raise UsageError("This coordinator has no node to run on.")
    if launcher.queues and not suite.nodes:  # a resumed run may be in another allocation, or none
        suite.nodes[:] = nodes
    available = {name for workloads in nodes.values() for name in workloads}
    too_few = [entry for entry in suite.workloads if len(nodes) < entry.min_nodes]
    left_out = _leave_out(suite, too_few)
    spelled = [_rename(entry, available) for entry in suite.workloads]
    names = [entry.name for entry in suite.workloads]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"{twice[0]} is there twice. Use repeat, or give each entry a name.")

    described, _ = await describe_workloads(launcher, nodes, {e.workload for e in suite.workloads})
    concerned: dict[str, list[str]] = {}
    shared = struct_values(request.params)
    lacking: dict[str, list[str]] = {key: [] for key in shared}
    known: set[str] = set()
    for entry, spelling in zip(suite.workloads, spelled, strict=True):
        settings = _Settings(entry, spelling, described.get(entry.workload))
        for key in settings.apply(request, suite.options, shared):
            lacking.setdefault(key, []).append(entry.name)
        known |= settings.known
        for notice in dict.fromkeys(settings.notices):
            concerned.setdefault(notice, []).append(entry.name)
    notices = [f"{', '.join(entries)}: {notice}" for notice, entries in concerned.items()]
    for key, without in lacking.items():
        if len(without) == len(names) and _plain(key) not in _parameters_of(too_few):
            if key == "data":
                raise UsageError(f"{', '.join(names)} reads no dataset. Leave data out.")
            raise unknown_name("parameter", _plain(key), known)
        if without:
            notices.append(f"{_plain(key)} does not apply to {', '.join(without)}.")
    suite.ClearField("options")
    if suite.HasField("acceptance"):
        set_checks(suite)
    return suite, nodes, described, launcher.left_out(suite.nodes) + left_out + notices


def _leave_out(suite: Suite, too_few: list[SuiteEntry]) -> list[str]:
    """Removes these entries, and returns the notices."""
    notices = [
        f"{entry.name or entry.workload} was left out: it needs {entry.min_nodes} nodes."
        for entry in too_few
    ]
    for entry in too_few:
        suite.workloads.remove(entry)
    if not suite.workloads:
        raise UsageError(f"Nothing is left to measure. {' '.join(notices)}")
    return notices


def _parameters_of(entries: Iterable[SuiteEntry]) -> set[str]:
    builtin = {entry.workload for entry in entries}.intersection(workload_names())
    return {name for workload in builtin for name in all_fields(builtin_workload(workload).spec)}


def _base_suite(request: CoordinatorServiceRunRequest) -> Suite:
    if bool(request.workloads) + bool(request.suite) + request.HasField("custom_suite") > 1:
        raise UsageError("Name workloads or a suite, not both.")
    suite = Suite(workloads=[SuiteEntry(workload=name) for name in request.workloads])
    if request.HasField("custom_suite"):
        suite.CopyFrom(request.custom_suite)
    elif not request.workloads:
        default = ACCEPTANCE_SUITE if is_acceptance(request) else DEFAULT_SUITE
        suite = builtin_suite(request.suite or default)
    if not suite.workloads:
        raise UsageError("The suite holds no workload.")
    if (count := len(suite.workloads)) > MOST_ENTRIES:
        raise UsageError(f"The suite holds {count:,} entries. Give {MOST_ENTRIES:,} at most.")
    suite.devices[:] = request.devices or list(suite.devices)
    suite.nodes[:] = expand_nodes(request.nodes or suite.nodes)
    if request.HasField("repeat") or not suite.HasField("repeat"):
        suite.repeat = request.repeat if request.HasField("repeat") else 1
    if not 1 <= suite.repeat <= MOST_REPEATS:
        raise UsageError(f"repeat must be from 1 to {MOST_REPEATS}, not {suite.repeat}.")
    if request.HasField("retests"):
        suite.retests = request.retests
    if suite.retests > MOST_RETESTS:
        raise UsageError(f"retests must be from 0 to {MOST_RETESTS}, not {suite.retests}.")
    if is_acceptance(request):
        add_acceptance(suite, request.acceptance)
    return suite


def _rename(entry: SuiteEntry, available: set[str]) -> str:
    """Put today's name in place of a 2020 one, and return the name as it was spelled."""
    spelling = entry.workload if entry.workload in available else _plain(entry.workload)
    entry.name = entry.name or spelling
    entry.workload = spelling
    if spelling not in available and (old := OLD_NAMES.get(spelling)):
        entry.workload = old.workload
        entry.gpu_preset = entry.gpu_preset or old.gpu_preset
        entry.params.CopyFrom(to_struct({**old.params, **struct_values(entry.params)}))
    if entry.workload in available:
        return spelling
    if entry.workload in workload_names():
        raise UsageError(
            f"This coordinator has no worker for {entry.workload} on these nodes, only for "
            f"{', '.join(sorted(available))}. Start one, as `make up` does."
        )
    old_names = {name for name, old in OLD_NAMES.items() if old.workload in available}
    raise unknown_name("workload", spelling, available | old_names)


def _plain(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")


def _is_on(value: object) -> bool:
    return spell(value).lower() in ("true", "yes", "on")


class _Settings:
    """Gathers one entry's parameters and options, from the lowest precedence to the highest."""

    def __init__(self, entry: SuiteEntry, spelling: str, workload: Workload | None) -> None:
        """Without a `workload`, none of its workers answered, so nothing can be validated."""
        self._entry = entry
        self._spelling = spelling
        self._workload = workload
        self._types = {param.name: param.type for param in workload.params} if workload else {}
        self._params: dict[str, Any] = {}
        self._options = Options()
        self.known = {*self._types, *Options.DESCRIPTOR.fields_by_name}
        self.notices: list[str] = []

    def apply(
        self, request: CoordinatorServiceRunRequest, defaults: Options, shared: Mapping[str, Any]
    ) -> list[str]:
        """Rewrite the entry. Returns the request's settings that this workload does not have."""
        entry, workload = self._entry, self._workload
        self._merge(defaults)
        if unknown := self._take(struct_values(entry.params), entry.options):
            error = unknown_name("parameter", _plain(unknown[0]), self.known)
            raise UsageError(f"{entry.name}: {error}")
        own_data = self._options.data
        asked = {*map(_plain, shared), *(field.name for field, _ in request.options.ListFields())}
        if not asked.isdisjoint(_FIXED_STOP + _ADAPTIVE_STOP):
            for name in ("timeout", "measure_timeout"):  # chosen for the suite's own length
                self._options.ClearField(name)
        unknown = self._take(shared, request.options)
        if workload and not workload.data and self._options.data != own_data:
            self._options.ClearField("data")
            unknown.append("data")
        entry.params.CopyFrom(to_struct(self._params))
        entry.options.CopyFrom(self._options)
        own_placement = workload.placement if workload else ""
        if own_placement == "pairs":  # it has one size, and one way to be spread
            entry.placement = own_placement
            if asked.intersection(_FIXED_STOP + _ADAPTIVE_STOP):
                self.notices.append("It runs until every part is judged, whatever the duration.")
        else:
            entry.preset = request.preset or entry.preset
            entry.placement = request.placement or entry.placement or own_placement
        is_within_node = workload and workload.kind != "training" and own_placement == "per_node"
        if is_within_node and entry.placement == "together":
            entry.placement = own_placement
        if entry.placement and entry.placement not in typing.get_args(Placement):
            raise unknown_name("placement", entry.placement, typing.get_args(Placement))
        entry.weight = entry.weight if entry.HasField("weight") else 1
        if not 0 <= entry.weight <= LARGEST_NUMBER:
            raise UsageError(
                f"{entry.name}: weight must be from 0 to {LARGEST_NUMBER:g}, not {entry.weight:g}."
            )
        return unknown

    def _take(self, given: Mapping[str, Any], options: Options) -> list[str]:
        """Take one source's settings, and return the keys that mean nothing to this workload."""
        unknown = []
        flags = Options()
        for key, value in sorted(given.items()):
            name = _plain(key)
            if self._types.get(name) in _TEXT_TYPES and isinstance(value, float | int):
                self._params[name] = spell(value)
            elif name in self._types:
                self._params[name] = value
            elif self._types.get(name.removeprefix("no_")) == "bool" and _is_on(value):
                self._params[name.removeprefix("no_")] = False
            elif name in Options.DESCRIPTOR.fields_by_name:
                set_fields(flags, {name: value})
            elif old := milarun.translate_flag(self._entry.workload, name, value, self._types):
                self._params |= old[0]
                self.notices += filter(None, [old[1]])
            elif self._workload:
                unknown.append(key)
            else:
                self._params[name] = value
        if flags.HasField("max_count"):
            count, notice = milarun.convert_count(self._spelling, flags.max_count, self._params)
            flags.max_count = count
            self.notices += filter(None, [notice])
        flags.MergeFrom(options)
        self._merge(flags)
        return unknown

    def _merge(self, override: Options) -> None:
        given = {field.name for field, _ in override.ListFields()}
        replaced: tuple[Any, ...] = ()
        if not given.isdisjoint(_FIXED_STOP + _ADAPTIVE_STOP):
            replaced = _FIXED_STOP + _ADAPTIVE_STOP
        elif "tolerance" in given:
            replaced = _FIXED_STOP
        if "timeout" in given:
            replaced += ("setup_timeout", "measure_timeout")
        for name in replaced:
            self._options.ClearField(name)
        self._options.MergeFrom(override)
