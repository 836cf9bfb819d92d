"""Carries out a plan: nodes work side by side, each on one job at a time.

A cancelled run ends its jobs. A cancelled task means that the coordinator stops, and leaves them.
"""

import asyncio

from trainrate.rpc.live import LiveRun
from trainrate_services.coordinator.job import Job
from trainrate_services.coordinator.labels import Labels
from trainrate_services.coordinator.launchers import Launcher
from trainrate_services.coordinator.pacing import Turnstile, make_way
from trainrate_services.coordinator.plan import Assignment
from trainrate_services.coordinator.record import Record
from trainrate_services.coordinator.turns import Turn, Turns

# Each costs the coordinator time, so the workers of a large fleet send fewer.
_PROGRESS_EVENTS_PER_SECOND = 500


class Dispatch:
    """One run's jobs. They join the queue at once, and start with `carry_out`."""

    def __init__(
        self,
        live: LiveRun,
        assignments: list[Assignment],
        launcher: Launcher,
        record: Record,
        turns: Turns,
    ) -> None:
        self.live = live
        self._launcher = launcher
        self._record = record
        self._turns = turns
        self._labels = Labels(live.run)
        self._exit = Turnstile()
        #: None stands for a cancel.
        self._granted: asyncio.Queue[Turn | None] = asyncio.Queue()
        self._waiting: dict[Turn, Assignment] = {}
        self._working: set[Job] = set()
        for assignment in assignments:
            nodes = [part.node for part in assignment.parts]
            turn = Turn(nodes, self._granted.put_nowait, assignment.held)
            self._waiting[turn] = assignment
            turns.join(turn)

    async def carry_out(self) -> None:
        self._turns.grant()
        cancelling = asyncio.create_task(self._end_on_cancel())
        try:
            async with asyncio.TaskGroup() as jobs:
                while self._waiting:
                    turn = await self._granted.get()
                    if turn in self._waiting:
                        jobs.create_task(self._work(turn, self._waiting.pop(turn)))
                        await make_way()
        finally:
            cancelling.cancel()

    async def _work(self, turn: Turn, assignment: Assignment) -> None:
        streams = self._turns.nodes_at_work * len(assignment.indices)
        job = Job(
            self.live,
            assignment,
            self._launcher,
            self._record,
            self._labels,
            self._exit,
            progress_interval=streams / _PROGRESS_EVENTS_PER_SECOND,
        )
        self._working.add(job)
        try:
            await job.run()
        except Exception as error:  # raised here, it would leave the other jobs on their devices
            self.live.break_off(error)
        self._working.remove(job)
        self._turns.leave(turn)
        self._turns.grant()

    async def _end_on_cancel(self) -> None:
        await self.live.cancelled.wait()
        for turn in [turn for turn in self._waiting if not turn.held]:
            del self._waiting[turn]
            self._turns.leave(turn)
        self._granted.put_nowait(None)
        self._turns.grant()
        for job in self._working:
            job.cancel()
