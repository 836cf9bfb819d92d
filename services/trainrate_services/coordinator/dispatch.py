"""Executes a plan: nodes run in parallel, each on one job at a time.

A cancelled run ends its jobs. A cancelled task means that the coordinator stops, and leaves them.
"""

import asyncio

from trainrate_services.coordinator.fabric.job import FabricJob
from trainrate_services.coordinator.job import Job, RunContext
from trainrate_services.coordinator.pacing import yield_to_loop
from trainrate_services.coordinator.plan import Assignment
from trainrate_services.coordinator.scheduler import Reservation, Scheduler

# Each costs the coordinator time, so the workers of a large fleet send fewer.
_PROGRESS_EVENTS_PER_SECOND = 500


class Dispatch:
    """One run's jobs. They are queued at once, and start with `execute`."""

    def __init__(self, run: RunContext, assignments: list[Assignment], scheduler: Scheduler):
        self.live = run.live
        self._run = run
        self._scheduler = scheduler
        #: None stands for a cancel.
        self._granted: asyncio.Queue[Reservation | None] = asyncio.Queue()
        self._pending: dict[Reservation, Assignment] = {}
        self._running: set[Job] = set()
        self.submit(assignments)

    def submit(self, assignments: list[Assignment]) -> None:
        """For the next `execute`."""
        for assignment in assignments:
            nodes = [part.node for part in assignment.parts]
            reservation = Reservation(nodes, self._granted.put_nowait, assignment.held)
            self._pending[reservation] = assignment
            self._scheduler.submit(reservation)

    async def execute(self) -> None:
        self._run.launcher.expect(self.live.run)
        self._scheduler.schedule()
        cancelling = asyncio.create_task(self._end_on_cancel())
        try:
            async with asyncio.TaskGroup() as jobs:
                while self._pending:
                    granted = await self._granted.get()
                    if granted in self._pending:
                        jobs.create_task(self._run_job(granted, self._pending.pop(granted)))
                        await yield_to_loop()
        finally:
            cancelling.cancel()

    async def _run_job(self, reservation: Reservation, assignment: Assignment) -> None:
        streams = self._scheduler.busy_nodes * len(assignment.indices)
        kind = FabricJob if assignment.parts[0].in_pairs else Job
        job = kind(self._run, assignment, progress_interval=streams / _PROGRESS_EVENTS_PER_SECOND)
        self._running.add(job)
        try:
            await job.run()
        except Exception as error:  # raised here, it would leave the other jobs on their devices
            self.live.abort(error)
        self._running.remove(job)
        self._scheduler.release(reservation)
        self._scheduler.schedule()

    async def _end_on_cancel(self) -> None:
        await self.live.cancelled.wait()
        for reservation in [pending for pending in self._pending if not pending.held]:
            del self._pending[reservation]
            self._scheduler.release(reservation)
        self._granted.put_nowait(None)
        self._scheduler.schedule()
        for job in self._running:
            job.cancel()
