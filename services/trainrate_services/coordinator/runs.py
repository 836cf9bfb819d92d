"""The coordinator's runs: those at work in memory, and all of them in the store."""

import asyncio
import logging

from prometheus_client import CollectorRegistry, Counter, Gauge

from trainrate.results import ENDED, conclude, fail, new_run, state_name, summarize
from trainrate.rpc.live import LiveRun
from trainrate.rpc.transport import UnknownRun
from trainrate.v1.coordinator_pb2 import CoordinatorServiceRunRequest
from trainrate.v1.event_pb2 import RunSummary
from trainrate.v1.result_pb2 import Failure, Run
from trainrate_services.coordinator.dispatch import Dispatcher
from trainrate_services.coordinator.launchers import Launcher
from trainrate_services.coordinator.plan import Assignment, plan_run
from trainrate_services.coordinator.request import as_suite
from trainrate_services.coordinator.resume import keep_results
from trainrate_services.coordinator.store import Store

log = logging.getLogger(__name__)


class Runs:
    def __init__(self, launcher: Launcher, store: Store) -> None:
        self.launcher = launcher
        self.registry = CollectorRegistry()
        self._store = store
        self._dispatcher = Dispatcher(launcher)
        self._active: dict[str, LiveRun] = {}
        self._outcomes = Counter(
            "trainrate_coordinator_runs", "Runs by outcome", ("outcome",), registry=self.registry
        )
        Gauge(
            "trainrate_coordinator_active_runs", "Runs queued or at work", registry=self.registry
        ).set_function(lambda: len(self._active))
        self._close_interrupted()

    async def plan(self, request: CoordinatorServiceRunRequest) -> tuple[Run, list[Assignment]]:
        suite, nodes, notices = await as_suite(request, self.launcher)
        plan = await plan_run(suite, nodes, self.launcher)
        keep_results(plan, request.keep)
        run = new_run(plan.results, notices + plan.notices)
        run.suite.CopyFrom(suite)
        return run, plan.assignments

    async def accept(self, request: CoordinatorServiceRunRequest) -> LiveRun:
        if not (earlier := self._store.run_for_request(request.request_id)):
            run, assignments = await self.plan(request)
            earlier = self._store.run_for_request(request.request_id)  # it may have come meanwhile
        if earlier:
            return self.find(earlier)
        self._store.save(run, range(len(run.results)), request.request_id)
        live = self._active[run.run_id] = LiveRun(run)
        live.on_result = lambda index: self._store.save(run, [index])
        live.on_finish = lambda: self._retire(run)
        live.start(self._dispatcher.carry_out(live, assignments))
        log.info("Run %s accepted, with %d results to measure", run.run_id, len(run.results))
        return live

    def find(self, run_id: str) -> LiveRun:
        """The latest if `run_id` is empty."""
        if not run_id:
            if not (latest := self._store.summaries(1)):
                raise UnknownRun("This coordinator has had no run yet.")
            run_id = latest[0].run_id
        if live := self._active.get(run_id):
            return live
        if run := self._store.load(run_id):
            return LiveRun(run)
        raise UnknownRun(f"There is no run {run_id!r}. `trainrate status` or ListRuns lists them.")

    def summaries(self, limit: int, before_run_id: str) -> list[RunSummary]:
        if before_run_id:
            self.find(before_run_id)
        return [
            summarize(live.run) if (live := self._active.get(stored.run_id)) else stored
            for stored in self._store.summaries(limit, before_run_id)
        ]

    async def cancel_all(self) -> None:
        await asyncio.gather(*(live.cancel() for live in self._active.values()))

    def _retire(self, run: Run) -> None:
        self._store.save(run, [])
        del self._active[run.run_id]
        self._outcomes.labels(state_name(run.state)).inc()
        log.info("Run %s %s", run.run_id, state_name(run.state))

    def _close_interrupted(self) -> None:
        lost = Failure(
            cause="lost", message="The coordinator died before this ended. Run it again."
        )
        for run_id in self._store.unfinished():
            run = self.find(run_id).run
            for result in run.results:
                if result.state not in ENDED:
                    fail(result, lost)
            conclude(run)
            self._store.save(run, range(len(run.results)))
