"""Expands a suite into workloads × devices × repeats, with every job checked by its worker."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from trainrate.errors import JobError, UsageError
from trainrate.hardware.devices import (
    choose_devices,
    cpu_set_count,
    only_cpus,
    parse_devices,
)
from trainrate.results.failures import own_failure
from trainrate.results.place import DeviceId, Place, set_place
from trainrate.results.runs import fail, struct_values, to_struct
from trainrate.results.upgrade import upgrade_result
from trainrate.v1.request_pb2 import Suite, SuiteEntry
from trainrate.v1.result_pb2 import Device, Failure, Result
from trainrate.v1.workload_pb2 import (
    DescribeRequest,
    DescribeResponse,
    Team,
    WorkloadServiceRunRequest,
)
from trainrate_services.coordinator.fabric.planning import join_nodes
from trainrate_services.coordinator.launchers import Launcher, Nodes
from trainrate_services.coordinator.launchers.selection import list_nodes
from trainrate_services.coordinator.pacing import gather_paced, yield_to_loop
from trainrate_services.coordinator.sizes import Fit, fit

#: Devices by node: what one job occupies.
Group = dict[str, list[str]]
_DISTRIBUTED = ("together", "per_node", "progression")
#: Retests included.
MOST_RESULTS = 50_000
# Each is a connection, and a suite on a large fleet has tens of thousands to ask.
_CONCURRENT_CALLS = 200


@dataclass
class Assignment:
    """One job: a request for the worker on each of its nodes, and the results that it fills."""

    workload: str
    parts: list[WorkloadServiceRunRequest]
    #: Into `Run.results`. A process group has one; `each` has one for each device.
    indices: list[int]
    #: Its state before a restart: whether it held its nodes, the workers' job ids for its parts,
    #: and the rendezvous address.
    held: bool = False
    accepted: dict[int, str] = field(default_factory=dict)
    rendezvous: str = ""


@dataclass
class RunPlan:
    results: list[Result]
    assignments: list[Assignment]
    notices: list[str]
    #: Of the devices that the nodes have listed.
    uuids: dict[DeviceId, str] = field(default_factory=dict)


@dataclass
class _Checked:
    parts: list[WorkloadServiceRunRequest]
    results: list[Result]


async def plan_run(suite: Suite, nodes: Nodes, launcher: Launcher) -> RunPlan:
    planner = _Planner(suite, nodes, launcher)
    spans = [(entry, span) for entry in suite.workloads for span in planner.spans(entry)]
    _check_size(len(spans) * suite.repeat)  # before any worker is asked
    checked = await gather_paced(lambda pair: planner.check_span(*pair), spans)
    _check_size(sum(len(job.results) for jobs in checked for job in jobs) * suite.repeat)
    await yield_to_loop()
    plan = RunPlan([], [], planner.notices(), planner.uuids)
    # Repeats lie far apart, so that they sample the machine at different times.
    for repeat in range(suite.repeat):
        for (entry, _), jobs in zip(spans, checked, strict=True):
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
    if launcher.queues:
        plan.assignments.sort(key=lambda assignment: len(assignment.parts) > 1)
    if not plan.results:
        raise UsageError(f"Nothing is left to measure. {' '.join(plan.notices)}")
    if all(result.failure.cause == "unusable_device" for result in plan.results):
        raise UsageError(f"{plan.results[0].node}: {plan.results[0].failure.message}")
    return plan


def _check_size(results: int) -> None:
    if results > MOST_RESULTS:
        raise UsageError(
            f"This run would have at least {results:,} results, and the limit is {MOST_RESULTS:,}. "
            "Split it by nodes or workloads, or lower repeat."
        )


class _Planner:
    def __init__(self, suite: Suite, nodes: Nodes, launcher: Launcher) -> None:
        self._suite = suite
        self._nodes = nodes
        self._launcher = launcher
        self._names = parse_devices(suite.devices)
        self._asking = asyncio.Semaphore(_CONCURRENT_CALLS)
        self.uuids: dict[DeviceId, str] = {}
        self._listed: dict[DeviceId, Device] = {}
        self._notices: dict[str, None] = {}
        #: The nodes that each notice is about, by its text before and after them.
        self._about_nodes: defaultdict[tuple[str, str], set[str]] = defaultdict(set)

    def notices(self) -> list[str]:
        about = (f"{a}{list_nodes(on, 5)}{b}" for (a, b), on in self._about_nodes.items())
        return [*about, *self._notices]

    def spans(self, entry: SuiteEntry) -> list[list[str]]:
        """The sets of nodes that run a job together."""
        workload = entry.workload
        without = [node for node, workloads in self._nodes.items() if workload not in workloads]
        if without and (self._suite.nodes or self._suite.HasField("acceptance")):
            otherwise = " Or accept with --no-fabric." * (entry.placement == "pairs")
            raise UsageError(
                f"{without[0]} has no worker for {workload}. Start one there.{otherwise}"
            )
        if without:
            self._about_nodes[f"{workload} has no worker on ", "."].update(without)
        nodes = [node for node, workloads in self._nodes.items() if workload in workloads]
        return [nodes] if entry.placement in ("together", "pairs") else [[node] for node in nodes]

    async def check_span(self, entry: SuiteEntry, nodes: list[str]) -> list[_Checked]:
        """The entry's jobs there. A node that does not answer gives a failed result and no job."""
        if entry.placement == "pairs":
            return [await self._check_pairs(entry, nodes)]
        try:
            devices = await gather_paced(lambda node: self._devices(entry.workload, node), nodes)
            groups = _groups(entry.placement, dict(zip(nodes, devices, strict=True)))
            return [await self._check_job(entry, g) for g in groups if self._is_enough(entry, g)]
        except JobError as error:
            result = Result(workload=entry.workload)
            set_place(result, Place(tuple(nodes)))
            fail(result, own_failure(error))
            result.finished.GetCurrentTime()
            return [_Checked([], [result])]

    async def _check_pairs(self, entry: SuiteEntry, nodes: list[str]) -> _Checked:
        """Each node plans its own part, so that the others can go on without it."""
        if len(nodes) < 2:
            raise UsageError(
                f"{entry.name} tests the network between nodes, and has only {nodes[0]}. Give it "
                "two or more, through --slurm, --ssh or a coordinator. Within a node, run "
                "peer_copy or collectives."
            )

        async def check(node: str) -> _Checked | Failure:
            try:
                devices = await self._devices(entry.workload, node)
                return await self._check_job(entry, {node: devices})
            except JobError as error:
                return own_failure(error)

        checked = dict(zip(nodes, await gather_paced(check, nodes), strict=True))
        result = join_nodes(
            entry.workload,
            {n: own if isinstance(own, Failure) else own.results[0] for n, own in checked.items()},
        )
        absent = {each.node for each in result.fabric.absent}
        present = [
            own for n, own in checked.items() if isinstance(own, _Checked) and n not in absent
        ]
        return _Checked([] if result.failure.cause else [own.parts[0] for own in present], [result])

    def _is_enough(self, entry: SuiteEntry, group: Group) -> bool:
        found = self._fit(entry, group)
        if found.lack:
            self._about_nodes[f"{entry.name} was left out on ", f": {found.lack}."].update(group)
        if found.doubt:
            smallest = f"{entry.name} has its smallest size on "
            self._about_nodes[smallest, f": {found.doubt}."].update(group)
        return not found.lack

    def _fit(self, entry: SuiteEntry, group: Group) -> Fit:
        devices = [
            self._listed.get(DeviceId(node, name)) or Device(name=name)
            for node, names in group.items()
            for name in names
        ]
        return fit(entry, devices, len(devices) if entry.placement in _DISTRIBUTED else 1)

    async def _describe(self, workload: str, node: str, asked: DescribeRequest) -> DescribeResponse:
        async with self._asking:
            return await self._launcher.describe(workload, node, asked)

    async def _devices(self, workload: str, node: str) -> list[str]:
        if only_cpus(self._names):
            return self._names
        request = DescribeRequest(list_devices=True)
        present = (await self._describe(workload, node, request)).devices
        self.uuids |= {DeviceId(node, device.name): device.uuid for device in present}
        self._listed |= {DeviceId(node, device.name): device for device in present}
        names = [device.name for device in choose_devices(self._names, present, node)]
        if only_cpus(names):
            why = ", as torch can use no accelerator there."
            self._about_nodes["The CPU is measured on ", why].add(node)
        return names

    async def _check_job(self, entry: SuiteEntry, group: Group) -> _Checked:
        parts: list[WorkloadServiceRunRequest] = []
        world_size, first_rank = sum(map(len, group.values())), 0
        sized = self._fit(entry, group).params
        for node, devices in group.items():
            part = WorkloadServiceRunRequest(
                preset=entry.preset,
                params=entry.params,
                options=entry.options,
                devices=devices,
                cpu_sets=cpu_set_count(self._names),
                node=node,
                in_pairs=entry.placement == "pairs",
            )
            if not entry.preset and not only_cpus(devices):
                part.preset = entry.gpu_preset
            if sized:
                part.params.CopyFrom(to_struct(sized | struct_values(entry.params)))
            if entry.placement in _DISTRIBUTED:
                part.team.CopyFrom(Team(size=world_size, first_rank=first_rank))
                part.team.rendezvous = "known later:0" if first_rank else ""
            first_rank += len(devices)
            parts.append(part)
        planned = await gather_paced(lambda part: self._check_part(entry, part), parts)
        results = [result for own in planned for result in own]
        return _Checked(parts, [_span_nodes(results)] if len(parts) > 1 else results)

    async def _check_part(self, entry: SuiteEntry, part: WorkloadServiceRunRequest) -> list[Result]:
        request = DescribeRequest(check=part)
        try:
            answer = await self._describe(entry.workload, part.node, request)
        except UsageError as error:
            raise UsageError(f"{entry.name}: {error}") from None
        self._notices |= dict.fromkeys(f"{entry.name}: {notice}" for notice in answer.notices)
        return list(map(upgrade_result, answer.planned))


def _groups(placement: str, devices: Group) -> list[Group]:
    if placement not in ("solo", "progression"):
        return [devices]
    ((node, names),) = devices.items()
    if placement == "solo":
        return [{node: [name]} for name in names]
    return [{node: names[:count]} for count in range(1, len(names) + 1)]


def _span_nodes(parts: Sequence[Result]) -> Result:
    """The one result of a multi-node process group."""
    first = parts[0]
    for part in parts[1:]:
        if (part.preset, part.revision) != (first.preset, first.revision):
            raise UsageError(
                f"{first.node} and {part.node} cannot train {first.workload} together: they differ "
                "in their kind of device or in their version of trainrate."
            )
    set_place(first, Place.join(map(Place.of, parts)))
    return first
