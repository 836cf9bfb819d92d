"""One job, from acquiring its workers to releasing them."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial

from trainrate.errors import JobError
from trainrate.results.efficiency import add_peaks
from trainrate.results.failures import own_failure
from trainrate.results.place import Place, set_place
from trainrate.results.runs import ENDED, fail, join_ranks
from trainrate.results.upgrade import upgrade_result
from trainrate.rpc.live import LiveRun, finishes_before
from trainrate.rpc.transport import open_channel
from trainrate.v1.event_pb2 import Event, Progress
from trainrate.v1.result_pb2 import Failure, Result, Run, State
from trainrate.v1.workload_pb2 import WorkloadServiceRunRequest
from trainrate_services.coordinator.launchers import Launcher, Part, Unreachable
from trainrate_services.coordinator.pacing import RateLimiter, gather_paced
from trainrate_services.coordinator.plan import Assignment
from trainrate_services.coordinator.remote_job import RemoteJob
from trainrate_services.coordinator.writer import RunWriter

# The worker enforces a job's timeout. This long after it, the worker itself is given up.
_WORKER_GRACE_SECONDS = 120
# The lease is this many times the wait for a worker. That wait starts only once pings have gone
# unanswered for 20 s, so the device is free before the node gets its next job.
_LEASE_FACTOR = 1.5
# A scheduler signals every process of a job, so the job may end just before the run is cancelled.
_CANCEL_WAIT_SECONDS = 2
log = logging.getLogger(__name__)


def parts_of(run: Run, assignment: Assignment) -> list[Part]:
    first = assignment.indices[0]
    seconds = run.results[first].options.timeout + _WORKER_GRACE_SECONDS
    parts = []
    for number, planned in enumerate(assignment.parts):
        request = WorkloadServiceRunRequest(request_id=f"{run.run_id}/{first}/{number}")
        request.MergeFrom(planned)
        request.workload = assignment.workload
        parts.append(Part(assignment.workload, request, seconds))
    return parts


class RunContext:
    """What the jobs of one run share."""

    def __init__(self, live: LiveRun, launcher: Launcher, writer: RunWriter) -> None:
        self.live, self.launcher, self.writer = live, launcher, writer
        self.completions = RateLimiter()
        #: The index of each progression's single-device result.
        self._baselines: dict[tuple[str, tuple[str, ...], int], int] = {}
        for index, result in enumerate(live.run.results):
            if result.placement == "progression":
                self._baselines.setdefault(_progression(result), index)

    def annotate(self, result: Result, index: int) -> None:
        """Add to a worker's result what only the coordinator knows."""
        planned = self.live.run.results[index]
        for field in ("name", "repeat", "retest", "placement", "weight"):
            setattr(result, field, getattr(planned, field))
        set_place(result, Place.of(planned))
        result.warnings.extend(planned.warnings)
        if result.placement == "progression" and result.HasField("rate"):
            first = self._baselines.setdefault(_progression(result), index)
            single = result if first == index else self.live.run.results[first]
            if linear := single.rate.value * Place.of(result).world_size:
                result.quality["scaling_efficiency"] = result.rate.value / linear
        add_peaks([result])  # a datasheet's; measured ones follow when the run ends


def _progression(result: Result) -> tuple[str, tuple[str, ...], int]:
    return result.name, Place.of(result).nodes, result.repeat


class Job:
    def __init__(self, run: RunContext, assignment: Assignment, *, progress_interval: float):
        self._run, self._live, self._launcher = run, run.live, run.launcher
        self._assignment = assignment
        self._parts = parts_of(run.live.run, assignment)
        for part in self._parts:
            part.request.progress_interval = progress_interval
            if run.launcher.standing_workers:  # they share their node's devices
                part.request.lease_seconds = _LEASE_FACTOR * run.launcher.reconnect_seconds
        #: Set by a cancel, and when one node fails, as the other ranks would wait for it.
        self._stop = asyncio.Event()
        self._may_join = asyncio.Event()
        self._remotes: dict[int, RemoteJob] = {}
        #: For each part, the results that its worker sent, by their index on that worker.
        self._received: list[dict[int, Result]] = [{} for _ in self._parts]
        #: Why workers failed to start or were lost.
        self._losses: list[Failure] = []

    def cancel(self) -> None:
        self._stop.set()

    async def run(self) -> None:
        with self._run.writer.writing() as store:
            store.hold(self._live.run.run_id, self._assignment)
        if self._live.cancelled.is_set():
            self.cancel()
        try:
            async with AsyncExitStack() as channels:
                await gather_paced(partial(self._acquire, channels), range(len(self._parts)))
                if not self._stop.is_set():
                    for _, index in self._open_indices():
                        self._live.begin(index)
                await self._follow_all()
                await self._take_termination_as_cancel()
                await self._run.completions.acquire()
            self._end_results()
            with self._run.writer.writing() as store:
                await store.flush()  # until then, the workers hold the only safe copy
        except Exception:
            await gather_paced(self._release, self._parts)
            raise
        await gather_paced(self._release, self._parts)

    async def _acquire(self, channels: AsyncExitStack, number: int) -> None:
        part, job_id = self._parts[number], self._assignment.accepted.get(number, "")

        async def acquire() -> None:
            worker = await (self._launcher.adopt if job_id else self._launcher.start)(part)
            channel = await channels.enter_async_context(open_channel(worker.address))
            remote = RemoteJob(
                self._launcher,
                part,
                worker.address,
                channel,
                self._live.cancelled,
                job_id,
                worker.host,
            )
            if not job_id:
                await remote.connect()
            self._remotes[number] = remote

        with self._recording_loss(number):
            if job_id:
                await acquire()  # even after a cancel, which the worker has yet to hear of
            elif not self._stop.is_set():
                await finishes_before(acquire(), self._stop)

    async def _follow_all(self) -> None:
        await gather_paced(self._follow, sorted(self._remotes))

    async def _follow(self, number: int) -> None:
        remote, given, assignment = self._remotes[number], self._received[number], self._assignment

        def on_event(event: Event) -> None:
            if event.HasField("accepted"):
                if number not in assignment.accepted:
                    assignment.accepted[number] = event.run_id
                    assignment.rendezvous = assignment.rendezvous or remote.rendezvous
                    with self._run.writer.writing() as store:
                        store.note_accepted(self._live.run.run_id, assignment, number)
                self._may_join.set()
            elif event.HasField("progress") and number == 0:
                self._report(event.progress)
            elif event.HasField("result"):
                given[event.index] = upgrade_result(event.result)

        with self._recording_loss(number):
            if number not in assignment.accepted:
                if self._parts[number].request.team.first_rank:
                    await finishes_before(self._may_join.wait(), self._stop)
                    self._parts[number].request.team.rendezvous = assignment.rendezvous
                if self._stop.is_set():
                    return
            await remote.follow(on_event, self._stop)
            states = {result.state for result in given.values()}
            is_terminated = any(result.failure.cause == "terminated" for result in given.values())
            if State.STATE_CANCELLED in states and not self._live.cancelled.is_set():
                await self._explain_cancel(number)
            elif is_terminated and (reason := await self._launcher.why_lost(self._parts[number])):
                raise reason  # the job's process got the worker's signal too
            if states != {State.STATE_SUCCEEDED}:
                self._on_failed(number)

    def _on_failed(self, number: int, loss: Failure | None = None) -> None:
        """A part has ended without success. Without a `loss`, its own results say why."""
        if loss:
            if len(self._parts) > 1:
                loss.message = f"On {self._parts[number].request.node}: {loss.message}"
            self._losses.append(loss)
        self._stop.set()

    async def _explain_cancel(self, number: int) -> None:
        """A worker that is told to stop, as in an eviction, cancels its job."""
        was_asked = self._stop.is_set()
        if reason := await self._launcher.why_lost(self._parts[number]):
            raise reason
        if not was_asked:
            message = "Its worker was stopped, or told to cancel it. Run it again."
            raise Unreachable(message, inconclusive=True)

    async def _take_termination_as_cancel(self) -> None:
        results = [result for given in self._received for result in given.values()]
        failures = [*self._losses, *(result.failure for result in results)]
        if all(failure.cause != "terminated" for failure in failures):
            return
        if await finishes_before(asyncio.sleep(_CANCEL_WAIT_SECONDS), self._live.cancelled):
            return
        self._losses.clear()
        for result in results:
            if result.failure.cause in ("terminated", "lost"):
                result.state = State.STATE_CANCELLED
                result.ClearField("failure")

    @contextmanager
    def _recording_loss(self, number: int) -> Iterator[None]:
        node = self._parts[number].request.node
        try:
            yield
        except Exception as error:
            if not isinstance(error, JobError):
                log.exception("Run %s: the job on %s was aborted", self._live.run.run_id, node)
            self._on_failed(number, own_failure(error))

    def _report(self, progress: Progress) -> None:
        progress.index = self._assignment.indices[progress.index]
        planned = self._live.run.results[progress.index]
        progress.node, progress.device = planned.node, planned.device
        self._live.report(progress)

    def _open_indices(self) -> list[tuple[int, int]]:
        """Each result's index on the worker and in the run. A restart may find some ended."""
        results, pairs = self._live.run.results, enumerate(self._assignment.indices)
        return [(local, index) for local, index in pairs if results[index].state not in ENDED]

    def _end_results(self) -> None:
        loss = min(self._losses, key=lambda failure: failure.cause == "lost", default=None)
        for local, index in self._open_indices():
            planned = self._live.run.results[index]
            result = join_ranks(
                [given.get(local) or _unstarted(planned) for given in self._received]
            )
            if loss and _is_due_to(result, loss, multi_node=len(self._parts) > 1):
                fail(result, loss)
            self._run.annotate(result, index)
            self._live.end(index, result)

    async def _release(self, part: Part) -> None:
        try:
            await self._launcher.release(part)
        except Exception:
            log.exception("The worker for %s could not be released", part.request.request_id)


def _unstarted(planned: Result) -> Result:
    result = Result()
    result.CopyFrom(planned)
    result.state = State.STATE_CANCELLED
    result.ClearField("warnings")
    return result


def _is_due_to(result: Result, loss: Failure, *, multi_node: bool) -> bool:
    """When one rank is lost the others fail too, but only as a consequence."""
    if result.failure.cause == "terminated":
        return loss.cause != "lost"
    if result.state == State.STATE_FAILED:
        return multi_node and (result.failure.cause == "lost" or loss.cause != "lost")
    return result.state == State.STATE_CANCELLED
