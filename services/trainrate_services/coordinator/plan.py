"""Expands a suite into workloads × devices × repeats, with every job checked by its worker."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from trainrate.errors import JobError, UsageError
from trainrate.hardware.devices import (
    choose_devices,
    cpu_set_count,
    only_cpus,
    parse_devices,
)
from trainrate.results import fail
from trainrate.v1.request_pb2 import Suite, SuiteEntry
from trainrate.v1.result_pb2 import Failure, Result
from trainrate.v1.workload_pb2 import DescribeRequest, Team, WorkloadServiceRunRequest
from trainrate_services.coordinator.launchers import Launcher, Nodes

#: Devices by node: what one job occupies.
Group = dict[str, list[str]]


@dataclass
class Assignment:
    """One job: a request for the worker on each of its nodes, and the results that it fills."""

    workload: str
    parts: list[WorkloadServiceRunRequest]
    #: Places in `Run.results`. A team has one; `each` has one for each device of its one part.
    indices: list[int]


@dataclass
class RunPlan:
    results: list[Result]
    assignments: list[Assignment]
    notices: list[str]


@dataclass
class _Checked:
    parts: list[WorkloadServiceRunRequest]
    results: list[Result]


async def plan_run(suite: Suite, nodes: Nodes, launcher: Launcher) -> RunPlan:
    planner = _Planner(suite, nodes, launcher)
    entries = await asyncio.gather(*map(planner.check_entry, suite.workloads))
    plan = RunPlan([], [], planner.notices)
    # Repeats lie far apart, so that they sample the machine at different times.
    for repeat in range(suite.repeat):
        for entry, jobs in zip(suite.workloads, entries, strict=True):
            for job in jobs:
                indices = list(range(len(plan.results), len(plan.results) + len(job.results)))
                for planned in job.results:
                    result = Result(repeat=repeat)
                    result.MergeFrom(planned)
                    result.name, result.weight = entry.name, entry.weight
                    result.placement = entry.placement
                    plan.results.append(result)
                if job.parts:
                    plan.assignments.append(Assignment(entry.workload, job.parts, indices))
    return plan


class _Planner:
    def __init__(self, suite: Suite, nodes: Nodes, launcher: Launcher) -> None:
        self._suite = suite
        self._nodes = nodes
        self._launcher = launcher
        self._names = parse_devices(suite.devices)
        self.notices: list[str] = []

    async def check_entry(self, entry: SuiteEntry) -> list[_Checked]:
        """The entry's jobs. A node that does not answer gives a failed result and no job."""
        nodes = self._nodes_for(entry.workload)
        spans = [nodes] if entry.placement == "together" else [[node] for node in nodes]
        checked = await asyncio.gather(*(self._check_span(entry, span) for span in spans))
        return [job for jobs in checked for job in jobs]

    def _nodes_for(self, workload: str) -> list[str]:
        without = [node for node, workloads in self._nodes.items() if workload not in workloads]
        if without and self._suite.nodes:
            raise UsageError(f"{without[0]} has no worker for {workload}. Start one there.")
        if without:
            self.notices.append(f"{workload} has no worker on {', '.join(without)}.")
        return [node for node, workloads in self._nodes.items() if workload in workloads]

    async def _check_span(self, entry: SuiteEntry, nodes: list[str]) -> list[_Checked]:
        try:
            devices = await asyncio.gather(*(self._devices(entry.workload, node) for node in nodes))
            groups = _groups(entry.placement, dict(zip(nodes, devices, strict=True)))
            return [await self._check_job(entry, group) for group in groups]
        except JobError as error:
            result = Result(workload=entry.workload, node=",".join(nodes))
            fail(result, Failure(cause=error.cause, message=str(error)))
            return [_Checked([], [result])]

    async def _devices(self, workload: str, node: str) -> list[str]:
        if only_cpus(self._names):
            return self._names
        request = DescribeRequest(list_devices=True)
        present = (await self._launcher.describe(workload, node, request)).devices
        names = [device.name for device in choose_devices(self._names, present, node)]
        if only_cpus(names):
            self.notices.append(
                f"{node} has no accelerator that torch can use; its CPU is measured."
            )
        return names

    async def _check_job(self, entry: SuiteEntry, group: Group) -> _Checked:
        parts: list[WorkloadServiceRunRequest] = []
        results: list[Result] = []
        for node, devices in group.items():
            part = WorkloadServiceRunRequest(
                preset=entry.preset or ("" if only_cpus(devices) else entry.gpu_preset),
                params=entry.params,
                options=entry.options,
                devices=devices,
                cpu_sets=cpu_set_count(self._names),
                node=node,
            )
            if entry.placement in ("together", "progression"):
                first_rank = sum(len(earlier.devices) for earlier in parts)
                team = Team(size=sum(map(len, group.values())), first_rank=first_rank)
                team.rendezvous = "known later:0" if first_rank else ""
                part.team.CopyFrom(team)
            try:
                answer = await self._launcher.describe(
                    entry.workload, node, DescribeRequest(check=part)
                )
            except UsageError as error:
                raise UsageError(f"{entry.name}: {error}") from None
            self.notices += [f"{entry.name}: {notice}" for notice in answer.notices]
            parts.append(part)
            results += answer.planned
        return _Checked(parts, [_span_nodes(results)] if len(parts) > 1 else results)


def _groups(placement: str, devices: Group) -> list[Group]:
    if placement not in ("solo", "progression"):
        return [devices]
    ((node, names),) = devices.items()
    if placement == "solo":
        return [{node: [name]} for name in names]
    return [{node: names[:count]} for count in range(1, len(names) + 1)]


def _span_nodes(parts: Sequence[Result]) -> Result:
    """The one result of a team that spans nodes."""
    first = parts[0]
    for part in parts[1:]:
        if (part.preset, part.revision) != (first.preset, first.revision):
            raise UsageError(
                f"{first.node} and {part.node} cannot train {first.workload} together: they differ "
                "in their kind of device or in their version of trainrate."
            )
    nodes, devices = ",".join(p.node for p in parts), ",".join(p.device for p in parts)
    first.node, first.device = nodes, devices
    return first
