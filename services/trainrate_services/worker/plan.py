"""Turns a request into the processes to start, or refuses it."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trainrate.errors import UsageError
from trainrate.hardware.cores import physical_cores, share_cores
from trainrate.hardware.cpu import allowed_cores, thread_count
from trainrate.hardware.devices import (
    MOST_DEVICES,
    DeviceProbe,
    choose_devices,
    cpu_set_count,
    kind_of,
    only_cpus,
    parse_devices,
)
from trainrate.results.place import Place, set_place
from trainrate.results.runs import struct_values, to_struct
from trainrate.rpc.describe import describe
from trainrate.rpc.sizes import check_request
from trainrate.spec.spec import Launch, all_fields, ineffective, resolve
from trainrate.spec.workload import Workload
from trainrate.training.job import Job
from trainrate.v1.result_pb2 import Device, Result, State
from trainrate.v1.workload_pb2 import (
    DescribeRequest,
    DescribeResponse,
    WorkloadServiceRunRequest,
)
from trainrate_services.worker.dependencies import check_dependencies, require_torch
from trainrate_services.worker.options import resolve_options, timer_limits

MAX_WORLD_SIZE = 65_536


@dataclass(frozen=True)
class Plan:
    #: One for each of `jobs`, or a single one where they train together.
    results: list[Result]
    jobs: list[Job]
    notices: list[str]

    @property
    def is_distributed(self) -> bool:
        """Its processes give one result, and end when one of them fails."""
        return self.jobs[0].world_size > 1 or self.jobs[0].in_pairs

    def with_batch_size(self, size: int) -> "Plan":
        jobs = [replace(job, params=job.params | {"batch_size": size}) for job in self.jobs]
        return replace(self, jobs=jobs)


@dataclass(frozen=True, kw_only=True)
class Planner:
    workload: Workload
    node: str
    probe: DeviceProbe
    state: Path
    #: If set, every path in a request must lie within it, or among the files of earlier jobs.
    data_root: Path | None = None
    #: The job will run on another machine, whose files and cores cannot be checked from here.
    elsewhere: bool = False

    async def describe(self, request: DescribeRequest) -> DescribeResponse:
        response = DescribeResponse(workload=describe(self.workload), node=self.node)
        if request.list_devices:
            self._require_torch()
            response.devices.extend(await self.probe.devices())
        if request.HasField("check"):
            plan = await self.plan(request.check)
            response.planned.extend(plan.results)
            response.notices.extend(plan.notices)
        return response

    async def plan(self, request: WorkloadServiceRunRequest) -> Plan:
        check_request(request)
        if request.cpu_sets > MOST_DEVICES:
            raise UsageError(
                f"cpu:{request.cpu_sets - 1} is past the last, cpu:{MOST_DEVICES - 1}."
            )
        workload, spec = self.workload, self.workload.spec
        node = request.node or self.node
        if request.in_pairs != (spec.placement == "pairs"):
            raise UsageError(
                f"{workload.name} cannot run in pairs. Only fabric does."
                if request.in_pairs
                else f"{workload.name} tests the network between nodes, in rounds that a "
                "coordinator chooses. Send the request to a coordinator of this release."
            )
        options = resolve_options(request.options)
        if request.in_pairs:  # it ends when its search does
            for name in ("duration", "max_count", "min_duration", "max_duration"):
                options.ClearField(name)
        if options.data:
            if spec.data is None:
                raise UsageError(f"{workload.name} reads no dataset. Leave data out.")
            options.data = str(self._locate("data", options.data))
        changes = struct_values(request.params)
        auto_batch = changes.get("batch_size") == "auto" and "batch_size" in all_fields(spec)
        if auto_batch:
            del changes["batch_size"]
        names = parse_devices(request.devices)
        self._require_torch()
        devices = choose_devices(
            names, [] if only_cpus(names) else await self.probe.devices(), node
        )
        on_cpu = kind_of(devices[0].name) == "cpu"
        preset = request.preset or ("tiny" if on_cpu and "tiny" in spec.presets else "standard")
        settings = resolve(spec, preset, changes)
        params = self._locate_paths(settings.json())
        if not self.elsewhere:
            check_dependencies(workload, settings, on_cpu=on_cpu)

        base = Job(
            workload=workload.source,
            preset=preset,
            params=params,
            limits=timer_limits(options),
            devices=[],
            files="",
            seed=options.seed,
            data=options.data or None,
            roots=list(map(str, self._roots)),
            evaluate=options.evaluate,
            save_checkpoints=options.save_checkpoints,
            replay=options.replay,
            profile=options.profile,
        )
        jobs = (
            [replace(base, devices=[device.name]) for device in devices]
            if self.elsewhere
            else _spread(base, devices, request.cpu_sets)
        )
        groups = [[device.name] for device in devices]
        if request.in_pairs:
            groups = [[device.name for device in devices]]
            jobs = [replace(j, node=node, node_devices=groups[0], has_peers=False) for j in jobs]
        elif request.HasField("team"):
            jobs = _assign_ranks(jobs, request, one_process=spec.one_process(settings.params))
            groups = [[device.name for device in devices]]
            if auto_batch and jobs[0].world_size > len(jobs):
                raise UsageError("batch_size auto works on one node. Find it there, and name it.")
        launch = Launch(
            node=node,
            devices=devices,
            world_size=jobs[0].world_size,
            training=settings.training,
            on_node=not self.elsewhere,
        )
        try:
            spec.check(resolve(spec, preset, params).params, launch)  # with its paths located
        except ValueError as error:
            raise UsageError(str(error)) from None
        results = [
            Result(
                workload=workload.name,
                name=workload.name,
                kind=spec.kind,
                state=State.STATE_QUEUED,
                unit=spec.unit,
                revision=spec.revision,
                preset=preset,
                params=to_struct(params),
                options=options,
                placement=_placement(request),
                weight=1,
                auto_batch_size=auto_batch,
            )
            for _ in groups
        ]
        for result, group in zip(results, groups, strict=True):
            set_place(result, Place.on(node, *group))
        notices = ineffective(spec, settings, changes)
        if options.save_checkpoints and not spec.training:
            notices.append("It trains no model, so it saves no checkpoint.")
        if options.profile and request.in_pairs:
            notices.append("It takes no steps of its own, so it has no profile.")
        return Plan(results, jobs, notices)

    def _require_torch(self) -> None:
        if not self.elsewhere:
            require_torch()

    @property
    def _roots(self) -> list[Path]:
        roots = (self.data_root, self.state / "files") if self.data_root else ()
        return [Path(os.path.realpath(root)) for root in roots]

    def _locate_paths(self, params: dict[str, Any]) -> dict[str, Any]:
        fields = all_fields(self.workload.spec)
        return {
            name: str(self._locate(name, value)) if value and fields[name].kind == "path" else value
            for name, value in params.items()
        }

    def _locate(self, name: str, text: str) -> Path:
        if "\0" in text:
            raise UsageError(f"{name} must be a path, not {text!r}.")
        path = Path(os.path.realpath((self.data_root or Path()) / text))
        if self.data_root and not any(map(path.is_relative_to, self._roots)):
            raise UsageError(
                f"{name} {text!r} lies outside the data root {self.data_root}. "
                "Put it there, or serve with a --data-root that holds it."
            )
        if not self.elsewhere and not os.access(path, os.R_OK):
            remedy = (
                f" Paths are relative to its --data-root, {self.data_root}."
                if self.data_root
                else ""
            )
            raise UsageError(
                f"{name} {str(path)!r} does not exist on {self.node}, or may not be read.{remedy}"
            )
        return path


def _placement(request: WorkloadServiceRunRequest) -> str:
    return "pairs" if request.in_pairs else "together" if request.HasField("team") else "each"


def _spread(base: Job, devices: list[Device], cpu_sets: int) -> list[Job]:
    """A process for each device, pinned to its own cores."""
    names = [device.name for device in devices]
    sets = 1 if names == ["cpu"] else max(cpu_sets, cpu_set_count(names))
    sharers = max(sets, len(devices))
    return [
        replace(
            base,
            devices=[name],
            cores=cores,
            threads=_threads(cores, sharers),
            has_peers=len(devices) > 1,
        )
        for name, cores in zip(names, share_cores(devices, sets, allowed_cores()), strict=True)
    ]


def _threads(cores: list[int], sharers: int) -> int:
    chosen = os.environ.get("OMP_NUM_THREADS", "")
    if chosen.isdigit() and int(chosen):
        return int(chosen)
    return thread_count(len(physical_cores(cores)), sharers)


def _assign_ranks(
    jobs: list[Job], request: WorkloadServiceRunRequest, *, one_process: bool
) -> list[Job]:
    team = request.team
    world_size = team.size or len(jobs)
    if world_size > MAX_WORLD_SIZE:
        raise UsageError(f"team.size must be at most {MAX_WORLD_SIZE:,}, not {world_size:,}.")
    address = re.fullmatch(r"[^\0]+:([0-9]{1,5})", team.rendezvous)
    if team.rendezvous and not (address and int(address[1]) < 2**16):
        raise UsageError(f"team.rendezvous must be HOST:PORT, not {team.rendezvous!r}.")
    if team.first_rank + len(jobs) > world_size:
        raise UsageError(
            f"{len(jobs)} devices from rank {team.first_rank} exceed a world size of {world_size}."
        )
    if bool(team.first_rank) != bool(team.rendezvous):
        raise UsageError("team.rendezvous must be given on every node but rank 0's.")
    if not one_process:
        ranks = enumerate(jobs, team.first_rank)
        group: dict[str, Any] = {"world_size": world_size, "rendezvous": team.rendezvous}
        return [replace(job, rank=rank, has_peers=False, **group) for rank, job in ranks]
    if world_size > len(jobs):
        raise UsageError("One process cannot drive several nodes. Use DDP, or one node.")
    cores = sorted({core for job in jobs for core in job.cores})
    names = [job.devices[0] for job in jobs]
    return [
        replace(jobs[0], devices=names, cores=cores, threads=_threads(cores, 1), has_peers=False)
    ]
