"""Carries out a plan: nodes work side by side, each on one job at a time."""

import asyncio
from collections import defaultdict
from contextlib import AsyncExitStack

from trainrate.errors import JobError
from trainrate.results import fail, join_ranks
from trainrate.rpc.live import LiveRun, finishes_before
from trainrate.v1.event_pb2 import Event, Progress
from trainrate.v1.result_pb2 import Failure, Result, Run, State
from trainrate.v1.workload_pb2 import WorkloadServiceRunRequest
from trainrate_services.coordinator.launchers import Launcher, Part
from trainrate_services.coordinator.plan import Assignment
from trainrate_services.coordinator.remote_job import RemoteJob

# The worker enforces a job's timeout. This long after it, the worker itself is given up.
_WORKER_GRACE_SECONDS = 120


class Dispatcher:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        # A whole node, not just a device, since two jobs would share its cores and its buses.
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def carry_out(self, live: LiveRun, assignments: list[Assignment]) -> None:
        await asyncio.gather(*(self._take_turn(live, job) for job in assignments))

    async def _take_turn(self, live: LiveRun, assignment: Assignment) -> None:
        async with AsyncExitStack() as stack:
            for node in sorted(part.node for part in assignment.parts):  # one order, no deadlock
                turn = stack.enter_async_context(self._turns[node])
                if not await finishes_before(turn, live.cancelled):
                    return
            await _Job(live, assignment, self._launcher).run()


class _Job:
    """One assignment, from its start to its results."""

    def __init__(self, live: LiveRun, assignment: Assignment, launcher: Launcher) -> None:
        self._live = live
        self._assignment = assignment
        self._launcher = launcher
        self._stop = asyncio.Event()
        #: For each part, the results that its worker gave, by their place on that worker.
        self._given: list[dict[int, Result]] = [{} for _ in assignment.parts]
        self._rendezvous: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    async def run(self) -> None:
        live, indices = self._live, self._assignment.indices
        for index in indices:
            live.begin(index)
        relay = asyncio.create_task(live.cancelled.wait())
        relay.add_done_callback(lambda _: self._stop.set())
        try:
            await asyncio.gather(*map(self._run_part, range(len(self._assignment.parts))))
        finally:
            relay.cancel()
        for place, index in enumerate(indices):
            planned = live.run.results[index]
            ranks = [given.get(place) or _unstarted(planned) for given in self._given]
            live.end(index, _label(join_ranks(ranks), planned, live.run))

    async def _run_part(self, number: int) -> None:
        live, assignment, given = self._live, self._assignment, self._given[number]
        request = WorkloadServiceRunRequest()
        request.CopyFrom(assignment.parts[number])
        request.request_id = f"{live.run.run_id}/{assignment.indices[0]}/{number}"

        def on_event(event: Event) -> None:
            if event.HasField("accepted") and not self._rendezvous.done():
                self._rendezvous.set_result(f"{address.rpartition(':')[0]}:{job.rendezvous_port}")
            elif event.HasField("progress") and number == 0:
                self._report(event.progress)
            elif event.HasField("result"):
                given[event.index] = event.result

        try:
            if number > 0:
                if not await finishes_before(asyncio.shield(self._rendezvous), self._stop):
                    return
                request.team.rendezvous = self._rendezvous.result()
            timeout = live.run.results[assignment.indices[0]].options.timeout
            part = Part(assignment.workload, request, timeout + _WORKER_GRACE_SECONDS)
            try:
                starting = asyncio.create_task(self._launcher.start(part))
                if not await finishes_before(starting, self._stop):
                    return
                address = starting.result().address
                job = RemoteJob(address, request)
                await job.follow(on_event, self._stop, part.seconds)
            finally:
                await self._launcher.release(part)
        except JobError as error:
            for place, index in enumerate(assignment.indices):
                if place not in given:
                    given[place] = _unstarted(live.run.results[index])
                    fail(given[place], Failure(cause=error.cause, message=str(error)))
        if any(result.state != State.STATE_SUCCEEDED for result in given.values()):
            self._stop.set()  # the other nodes of a team would wait for this one

    def _report(self, progress: Progress) -> None:
        progress.index = self._assignment.indices[progress.index]
        planned = self._live.run.results[progress.index]
        progress.node, progress.device = planned.node, planned.device
        self._live.report(progress)


def _unstarted(planned: Result) -> Result:
    result = Result()
    result.CopyFrom(planned)
    result.state = State.STATE_CANCELLED
    result.ClearField("warnings")
    return result


def _label(result: Result, planned: Result, run: Run) -> Result:
    """Add what only the coordinator knows."""
    for field in ("name", "node", "device", "repeat", "placement", "weight"):
        setattr(result, field, getattr(planned, field))
    result.warnings.extend(planned.warnings)
    if result.placement == "progression" and result.HasField("rate"):
        series = (result.name, result.node, result.repeat)
        first = next(r for r in run.results if (r.name, r.node, r.repeat) == series)
        alone = result if first.device == result.device else first
        if alone.rate.value:
            ideal = alone.rate.value * len(result.devices)
            result.quality["scaling_efficiency"] = result.rate.value / ideal
    return result
