"""Gives each part of a job a Kubernetes Job of its own, and deletes it afterwards."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from functools import cache
from pathlib import Path

from trainrate.errors import JobError
from trainrate.hardware.advertised import advertised_gpus
from trainrate.hardware.devices import DeviceProbe, only_cpus, parse_devices
from trainrate.rpc.transport import tls_problem
from trainrate.spec.workload import Workload
from trainrate.v1.result_pb2 import Device, NodeVerdict
from trainrate.v1.workload_pb2 import DescribeRequest, DescribeResponse
from trainrate_services.coordinator.launchers import Launcher, Nodes, Part, Unreachable, Worker
from trainrate_services.coordinator.launchers.kubernetes.accelerators import (
    Accelerators,
    dra_driver,
)
from trainrate_services.coordinator.launchers.kubernetes.causes import WorkerState, node_loss
from trainrate_services.coordinator.launchers.kubernetes.cluster import Cluster
from trainrate_services.coordinator.launchers.kubernetes.manifest import job_manifest, job_name
from trainrate_services.coordinator.launchers.kubernetes.nodes import default_nodes
from trainrate_services.coordinator.launchers.kubernetes.scheduling import (
    labels_of,
    require_schedulable,
)
from trainrate_services.coordinator.launchers.kubernetes.settings import Settings
from trainrate_services.coordinator.launchers.selection import select_nodes
from trainrate_services.worker.plan import Planner
from trainrate_services.workloads import builtin_workload, workload_names

VERDICT_LABEL = "trainrate/verdict"
# Polls read the informers' caches, not the API server.
_POLL_SECONDS = 0.25
# A kubelet reports an eviction only once the pod has stopped.
_REPORT_SECONDS = 10
_EXIT_SECONDS = 45
# While a device plugin restarts, its node offers nothing.
_PLUGIN_RESTART_SECONDS = 30
# The paths in a worker's image.
_STATE, _DATA = Path("/var/lib/trainrate"), Path("/data")
_builtin = cache(builtin_workload)


class KubernetesLauncher(Launcher):
    # Kubernetes takes up to a minute to call a silent node lost.
    reconnect_seconds = 90.0

    def __init__(self, settings: Settings, cluster: Cluster, folders: Sequence[Workload]) -> None:
        """`folders` are the user's own workloads, which shadow built-in ones of the same name."""
        self._folders = {workload.name: workload for workload in folders}
        self._settings = settings
        self._cluster = cluster
        self._creations: dict[str, asyncio.Task[None]] = {}

    @classmethod
    async def connect(cls, settings: Settings, folders: Sequence[Workload]) -> "KubernetesLauncher":
        cluster = Cluster(settings)
        await cluster.connect()
        return cls(settings, cluster, folders)

    async def select(self, terms: Sequence[str]) -> Nodes:
        if resource := self._settings.resource:
            await self._cluster.find_dra_nodes(dra_driver(resource))
        nodes = self._cluster.nodes.present
        if terms:
            names = select_nodes(terms, {name: labels_of(nodes[name]) for name in sorted(nodes)})
        else:
            names, _ = default_nodes(self._accelerators, self._settings)
        return dict.fromkeys(names, sorted({*workload_names(), *self._folders}))

    def left_out(self, terms: Sequence[str]) -> list[str]:
        return [] if terms else default_nodes(self._accelerators, self._settings)[1]

    async def describe(
        self, workload: str, node: str, request: DescribeRequest
    ) -> DescribeResponse:
        kind, devices = self._settings.device, [Device(name="cpu")]
        if request.list_devices or request.HasField("check"):
            wanted = request.list_devices or not only_cpus(parse_devices(request.check.devices))
            self._require_usable(node, with_accelerators=wanted)
            if wanted and kind != "cpu":
                count, product = self._accelerators.healthy(node), self._accelerators.product(node)
                devices = advertised_gpus(kind, count, product)
        planner = Planner(
            workload=self._folders.get(workload) or _builtin(workload),
            node=node,
            probe=DeviceProbe(devices),
            state=_STATE,
            data_root=_DATA,
            elsewhere=True,
        )
        return await planner.describe(request)

    async def start(self, part: Part) -> Worker:
        cluster, name, node = self._cluster, job_name(part), part.request.node
        if name not in cluster.jobs.present:
            await self._await_usable(node, part.request.devices)
            own = self._folders.get(part.workload)
            job = job_manifest(
                part,
                self._settings,
                # All: another pod would disturb the job, and a subset's indices are arbitrary.
                self._accelerators.healthy(node),
                cluster.owner_uid,
                own.source if own else part.workload,
                labels_of(cluster.nodes.present[node]),
            )
            # Shielded, or after a cancel the Job might appear just behind its own deletion.
            self._creations[name] = asyncio.create_task(cluster.create_job(job))
            await asyncio.shield(self._creations[name])
            await _until(
                lambda: name in cluster.jobs.present or name in cluster.jobs.deleted,
                self._settings.start_seconds,
            )
        worker = await self.adopt(part)
        # No `Describe` has gone to this pod, and a wait for the connection would give no reason.
        if problem := await tls_problem(f"The worker on {node}", worker.address):
            raise await self.why_lost(part) or Unreachable(problem, inconclusive=True)
        return worker

    async def adopt(self, part: Part) -> Worker:
        settings = self._settings
        if not await _until(
            lambda: not (seen := self._state(part)).queued or bool(seen.loss()),
            settings.queue_seconds,
        ):
            raise Unreachable(
                f"Its Job was not admitted in {settings.queue_seconds} s (jobs.queueSeconds). "
                "Check that Kueue runs, and that the queue has the quota for a whole node.",
                "unschedulable",
            )
        began = unhindered = time.monotonic()
        while True:
            seen, now = self._state(part), time.monotonic()
            if lost := seen.loss():
                raise lost
            if address := seen.ready_address:
                return Worker(address)
            if not (obstacle := seen.obstacle()):
                unhindered = now
            elif now - unhindered > settings.patience_seconds:
                raise await self._with_event(obstacle, seen)
            if now - began > settings.start_seconds:
                late = f"Its pod was not ready in {settings.start_seconds} s (jobs.startSeconds)."
                raise await self._with_event(obstacle or Unreachable(late, "unschedulable"), seen)
            await asyncio.sleep(_POLL_SECONDS)

    async def why_lost(self, part: Part) -> JobError | None:
        await _until(lambda: bool(self._state(part).loss()), _REPORT_SECONDS)
        return self._state(part).loss()

    async def release(self, part: Part) -> None:
        cluster, name, node = self._cluster, job_name(part), part.request.node
        if creation := self._creations.pop(name, None):
            await asyncio.gather(creation, return_exceptions=True)
        await cluster.delete_job(name)
        # The node's next job needs these accelerators. A lost node's pod stays until it is back.
        await _until(
            lambda: (
                name not in cluster.pods.present
                or bool(node_loss(node, cluster.nodes.present.get(node)))
            ),
            _EXIT_SECONDS,
        )

    async def release_leftovers(self, wanted: Collection[Part]) -> None:
        leftovers = self._cluster.jobs.present.keys() - set(map(job_name, wanted))
        await asyncio.gather(*map(self._cluster.delete_job, leftovers))

    async def record_verdicts(self, verdicts: Sequence[NodeVerdict]) -> None:
        if self._settings.label_nodes:
            label = self._cluster.label_node
            await asyncio.gather(*(label(v.node, {VERDICT_LABEL: v.verdict}) for v in verdicts))

    async def close(self) -> None:
        await self._cluster.close()

    @property
    def _accelerators(self) -> Accelerators:
        cluster = self._cluster
        return Accelerators(self._settings.resource, cluster.nodes.present, cluster.dra_nodes)

    def _require_usable(self, node: str, *, with_accelerators: bool, planned: int = 0) -> None:
        """The node's faults come first, since a broken node is often tainted too."""
        nodes = self._cluster.nodes.present
        if lost := node_loss(node, nodes.get(node)):
            raise lost
        if with_accelerators and self._settings.resource:
            self._accelerators.require_all(node, planned)
        require_schedulable(self._settings.pod_spec, node, nodes[node])

    async def _await_usable(self, node: str, devices: Sequence[str]) -> None:
        """Checked again, since planning may be hours ago."""
        wanted = not only_cpus(devices)
        planned = max(int(name.partition(":")[2]) + 1 for name in devices) if wanted else 0
        if wanted:
            await _until(
                lambda: (
                    node not in self._cluster.nodes.present or self._accelerators.healthy(node) > 0
                ),
                min(_PLUGIN_RESTART_SECONDS, self._settings.patience_seconds),
            )
        self._require_usable(node, with_accelerators=wanted, planned=planned)

    def _state(self, part: Part) -> WorkerState:
        return self._cluster.worker_state(job_name(part), part.request.node)

    async def _with_event(self, error: Unreachable, seen: WorkerState) -> Unreachable:
        warning = await self._cluster.last_warning(seen.pod or seen.job)
        if warning.rstrip(". ") in str(error):
            return error
        return Unreachable(f"{error} Kubernetes warns: {warning}", error.cause)


async def _until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
    return met
