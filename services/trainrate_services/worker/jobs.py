"""A worker's jobs: one runs at a time, and the latest are remembered."""

import asyncio
import ctypes
import gc
import logging
import math
import socket
import zlib
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from trainrate.hardware.devices import only_cpus
from trainrate.hardware.telemetry.findings import explain
from trainrate.results.partial import SAVE_SECONDS
from trainrate.results.place import Place, set_place
from trainrate.results.runs import new_run, state_name
from trainrate.rpc.live import LiveRun, finishes_before
from trainrate.rpc.transport import Busy, Stopping, UnknownRun
from trainrate.spec.spec import all_fields
from trainrate.v1.event_pb2 import Progress
from trainrate.v1.result_pb2 import Device, Run, Window
from trainrate.v1.workload_pb2 import WorkloadServiceRunRequest
from trainrate_services.worker.batch_size import find_batch_size
from trainrate_services.worker.deadlines import Deadlines
from trainrate_services.worker.execution import Execution
from trainrate_services.worker.fabric_steps import FabricSteps
from trainrate_services.worker.health import JobHealth
from trainrate_services.worker.journal import Journal
from trainrate_services.worker.lease import Lease
from trainrate_services.worker.metrics import WorkerMetrics
from trainrate_services.worker.plan import Plan
from trainrate_services.worker.planners import Planners

REMEMBERED_JOBS = 32
MOST_UNFINISHED_JOBS = 32
_LOOPBACK = "127.0.0.1"
# By then its watchers have been sent the end of a job.
_TRIM_SECONDS = 1
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Accepted:
    live: LiveRun
    lease: Lease
    request_id: str
    rendezvous_port: int
    steps: FabricSteps = field(default_factory=FabricSteps)


class _Ended:
    """A job that has ended, in about a tenth of the memory that its messages take."""

    def __init__(self, live: LiveRun, request_id: str, rendezvous_port: int = 0) -> None:
        self.request_id = request_id
        self._rendezvous_port = rendezvous_port
        self._history = live.history
        self._run = zlib.compress(live.run.SerializeToString())

    def unpack(self) -> Accepted:
        live = LiveRun(Run.FromString(zlib.decompress(self._run)))
        live.history = self._history
        return Accepted(live, Lease(live), self.request_id, self._rendezvous_port)


class Jobs:
    def __init__(self, planners: Planners, journal: Journal | Literal[False] | None = None) -> None:
        """By default the journal is in the planners' state folder. False keeps none."""
        self.planners = planners
        self.metrics = WorkerMetrics()
        self._jobs: dict[str, Accepted | _Ended] = {}
        self._device_lock = asyncio.Lock()
        self._is_stopping = False
        #: Where the worker listens, and so the host of rank 0's rendezvous.
        self.host = _LOOPBACK
        self._journal = Journal(planners) if journal is None else journal
        for request_id, run in self._journal.load() if self._journal else ():
            self._jobs[run.run_id] = _Ended(LiveRun(run), request_id)

    async def accept(self, request: WorkloadServiceRunRequest) -> Accepted:
        plan = await self.planners.of(request.workload).plan(request)
        for run_id, job in self._jobs.items():
            if request.request_id and job.request_id == request.request_id:
                return self.find(run_id)
        self._make_room()
        live = LiveRun(new_run(plan.results, plan.notices))
        listeners = _listen_for_ranks(plan, self.host)
        port = listeners[0].getsockname()[1] if listeners else 0
        accepted = Accepted(live, Lease(live), request.request_id, port)
        self._jobs[live.run.run_id] = accepted
        # Every node of a process group sees the group's rate, and only one may export it.
        metrics = self.metrics if plan.jobs[0].rank == 0 else WorkerMetrics()
        live.on_result = lambda index: metrics.end(live.run.results[index])
        # A coordinator's request id begins with its run's id.
        name = f"Job {live.run.run_id}"
        if request.request_id:
            name += f" for {request.request_id!r}"
        log.info("%s accepted", name)

        def on_finish() -> None:
            accepted.steps.close()
            self._jobs[live.run.run_id] = _Ended(live, request.request_id, port)
            log.info("%s %s", name, _ending(live.run))
            asyncio.get_running_loop().call_later(_TRIM_SECONDS, self._trim_if_idle)

        live.on_finish = on_finish
        plan = self._with_paths(plan, live, listeners)
        live.start(self._work(accepted, plan, listeners, metrics))
        if self._journal:
            _keep_saved(accepted, self._journal)
        return accepted

    def find(self, run_id: str) -> Accepted:
        if job := self._jobs.get(run_id or next(reversed(self._jobs), "")):
            return job.unpack() if isinstance(job, _Ended) else job
        raise UnknownRun(
            f"This worker knows no job {run_id!r}. It keeps its last {REMEMBERED_JOBS} in its "
            "--state; the coordinator keeps all."
            if run_id
            else "This worker has run no job yet."
        )

    async def stop(self) -> None:
        self._is_stopping = True
        await asyncio.gather(*(job.live.cancel() for job in self._unfinished()))

    @property
    def is_busy(self) -> bool:
        return bool(self._unfinished())

    def _unfinished(self) -> list[Accepted]:
        return [job for job in self._jobs.values() if isinstance(job, Accepted)]

    def _trim_if_idle(self) -> None:
        """Neither Python nor glibc would give back by itself what a job's messages took."""
        if not self.is_busy:
            gc.collect()
            if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
                malloc_trim(0)

    def _make_room(self) -> None:
        if self._is_stopping:
            raise Stopping
        ended = [run_id for run_id, old in self._jobs.items() if isinstance(old, _Ended)]
        if len(self._unfinished()) >= MOST_UNFINISHED_JOBS:
            raise Busy(
                f"This worker has {MOST_UNFINISHED_JOBS} unfinished jobs, which is the limit. "
                "Wait, cancel some, or queue them on a coordinator."
            )
        for run_id in ended[:-REMEMBERED_JOBS]:
            del self._jobs[run_id]
            if self._journal:
                self._journal.forget(run_id)

    def _with_paths(self, plan: Plan, live: LiveRun, listeners: list[socket.socket]) -> Plan:
        """Tell each process where its files go and its rendezvous address."""
        folder = self.planners.state / "files" / f"{plan.results[0].workload}-{live.run.run_id}"
        jobs = [
            replace(job, files=str(folder / job.devices[0].replace(":", "-"))) for job in plan.jobs
        ]
        if listeners:
            host, port, *_ = listeners[0].getsockname()
            if host in ("0.0.0.0", "::"):  # a pod may listen on :: and yet have no ::1
                host = _LOOPBACK
            jobs = [replace(job, rendezvous=f"{host}:{port}") for job in jobs]
        for index, listener in enumerate(listeners):
            jobs[index] = replace(jobs[index], rendezvous_fd=listener.fileno())
        return replace(plan, jobs=jobs)

    async def _work(
        self, job: Accepted, plan: Plan, listeners: list[socket.socket], metrics: WorkerMetrics
    ) -> None:
        live, results = job.live, job.live.run.results
        spec = self.planners.of(results[0].workload).workload.spec

        def on_window(window: Window, progress: Progress) -> None:
            result = results[progress.index]
            metrics.report(result, window, progress.ratio)
            for name in ("workload", "node", "device", "unit"):
                setattr(progress, name, getattr(result, name))
            live.report(progress)

        async with AsyncExitStack() as stack:
            for listener in listeners:
                stack.enter_context(listener)
            if not await finishes_before(
                stack.enter_async_context(self._device_lock), live.cancelled
            ):
                return
            deadlines = Deadlines(results[0].options, asyncio.get_running_loop().time())
            for index, result in enumerate(results):
                live.begin(index)
                metrics.begin(result)
            health = JobHealth(results, await self._accelerators(plan), live.cancelled)
            stack.enter_context(closing(health))
            await health.begin(deadlines.of_setup().seconds)
            if results[0].auto_batch_size:
                limit = all_fields(spec)["batch_size"].max or math.inf
                size = await find_batch_size(plan, limit, deadlines, live.cancelled)
                plan = plan.with_batch_size(size)
                for result in results:
                    result.params["batch_size"] = size
            monitors = [stack.enter_context(self.metrics.monitoring(result)) for result in results]
            execution = Execution(plan, deadlines, on_window, monitors, health.on_warm, job.steps)
            outcomes = await execution.run(live.cancelled)
            await asyncio.gather(health.finish(), *(monitor.finish() for monitor in monitors))
            for index, outcome in enumerate(outcomes):
                result = results[index]
                result.MergeFrom(outcome)
                set_place(result, Place.of(result))
                monitors[index].summarize_into(result)
                health.add_xids(result)
                # Where no model is fed, as in `loader`, waiting for data is the work itself.
                explain(result, feeds_model=bool(spec.training))
                result.files.extend(sorted(map(str, Path(plan.jobs[index].files).glob("*"))))
                live.end(index, result)

    async def _accelerators(self, plan: Plan) -> list[Device]:
        names = [name for job in plan.jobs for name in job.devices]
        present = [] if only_cpus(names) else await self.planners.probe.devices()
        return [device for device in present if device.name in names]


def _keep_saved(job: Accepted, journal: Journal) -> None:
    """Saves it every few seconds if it has changed, and whole before anyone sees it finished."""
    live, conclude = job.live, job.live.conclude

    async def save_changes() -> None:
        saved = None
        while True:
            if saved != (changes := (live.reports, len(live.history))):
                saved = changes
                await journal.save(job.request_id, live.snapshot())
            await asyncio.sleep(SAVE_SECONDS)

    async def save_and_conclude() -> None:
        saving.cancel()
        await journal.save(job.request_id, live.run)
        await conclude()

    saving = asyncio.create_task(save_changes())
    live.conclude = save_and_conclude


def _ending(run: Run) -> str:
    causes = sorted({result.failure.cause for result in run.results if result.HasField("failure")})
    state = state_name(run.state)
    return f"{state} ({', '.join(causes)})" if causes else state


def _listen_for_ranks(plan: Plan, host: str) -> list[socket.socket]:
    """Rank 0's rendezvous. The worker binds it, so that two jobs can never pick one port."""
    first = plan.jobs[0]
    if first.in_pairs:  # any process may be a pair's rank 0
        return [_listen(host) for _ in plan.jobs]
    if not plan.is_distributed or first.rank > 0:
        return []
    return [_listen(_LOOPBACK if first.world_size == len(plan.jobs) else host)]


def _listen(host: str) -> socket.socket:
    if ":" in host and socket.has_dualstack_ipv6():
        return socket.create_server((host, 0), family=socket.AF_INET6, dualstack_ipv6=True)
    return socket.create_server(("" if host == "::" else host, 0))
