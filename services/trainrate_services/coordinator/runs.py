"""The coordinator's runs: the active ones in memory, and all of them in the store."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path

import grpc
from prometheus_client import CollectorRegistry, Counter, Gauge

from trainrate.errors import UsageError
from trainrate.results.digest import digest_of
from trainrate.results.runs import ENDED, fail, new_run, state_name, summarize
from trainrate.results.upgrade import upgrade_result
from trainrate.rpc.live import LiveRun
from trainrate.rpc.transport import Busy, Stopping, UnknownRun
from trainrate.v1.coordinator_pb2 import (
    Baseline,
    CoordinatorServiceRunRequest,
    CoordinatorServiceStatusResponse,
)
from trainrate.v1.event_pb2 import RunSummary
from trainrate.v1.history_pb2 import RunDigest
from trainrate.v1.result_pb2 import Failure, Result, Run
from trainrate_services.coordinator.analyzer import Analyzer
from trainrate_services.coordinator.baseline import resolve_baseline
from trainrate_services.coordinator.conclusion import conclude_with_verdicts
from trainrate_services.coordinator.dispatch import Dispatch
from trainrate_services.coordinator.fabric.planning import set_topology
from trainrate_services.coordinator.job import RunContext, parts_of
from trainrate_services.coordinator.launchers import Launcher, Part
from trainrate_services.coordinator.metrics import MOST_REMEMBERED, FleetMetrics
from trainrate_services.coordinator.pacing import yield_to_loop
from trainrate_services.coordinator.plan import Assignment, RunPlan, plan_run
from trainrate_services.coordinator.request import as_suite
from trainrate_services.coordinator.resume import check_same_devices, keep_results
from trainrate_services.coordinator.retests import Retests
from trainrate_services.coordinator.scheduler import Scheduler
from trainrate_services.coordinator.status import LiveStatus, stored_status
from trainrate_services.coordinator.store import Store
from trainrate_services.coordinator.targets import scrape_targets
from trainrate_services.coordinator.writer import RunWriter

_NO_RECORD = Failure(
    cause="lost",
    message="The coordinator died, and had no record of this job. Run it again.",
    inconclusive=True,
)
MOST_UNFINISHED_RUNS = 1000
MOST_UNFINISHED_RESULTS = 200_000
_RETRY_SECONDS = 2
log = logging.getLogger(__name__)


class Unfinished(UsageError):
    code = grpc.StatusCode.FAILED_PRECONDITION


@dataclass(frozen=True)
class _Planned:
    run: Run
    assignments: list[Assignment]
    baseline: Baseline | None
    #: With retests: the plan before any result was kept.
    whole: RunPlan | None


@dataclass(frozen=True)
class _Active:
    """A run that is queued, running, or not yet fully stored."""

    live: LiveRun
    status: LiveStatus
    writer: RunWriter


class Runs:
    def __init__(
        self, launcher: Launcher, store: Store, *, max_nodes: int = 0, data_root: Path | None = None
    ) -> None:
        """At most `max_nodes` work at once; 0 is no limit. `data_root` confines a topology file."""
        self._data_root = data_root
        self.launcher = launcher
        self.registry = CollectorRegistry()
        self._fleet = FleetMetrics(self.registry)
        self._store = store
        self._scheduler = Scheduler(max_nodes)
        self._analyzer = Analyzer(store)
        self._active: dict[str, _Active] = {}
        self._is_stopping = False
        self._retries: dict[str, asyncio.TimerHandle] = {}
        self._interrupted: list[Dispatch] = []
        self._outcomes = Counter(
            "trainrate_coordinator_runs", "Runs by outcome", ("outcome",), registry=self.registry
        )
        Gauge(
            "trainrate_coordinator_active_runs", "Runs queued or running", registry=self.registry
        ).set_function(lambda: len(self._active))

    async def recover(self) -> None:
        """Queue what an earlier coordinator left unfinished, and free its other workers."""
        for result in self._store.latest_results(MOST_REMEMBERED):
            self._fleet.record(result)
        for head in self._store.latest_heads(MOST_REMEMBERED):
            self._fleet.record_verdicts(head)
        wanted: list[Part] = []
        for run_id, was_cancelled in self._store.unfinished():
            run = self._store.load(run_id)
            assignments = self._open_assignments(run)
            wanted += [part for job in assignments if job.held for part in parts_of(run, job)]
            has_baseline = self._store.has_baseline(run_id)
            self._interrupted.append(self._queue(run, assignments, has_baseline=has_baseline))
            # An earlier release may have stored them.
            self._active[run_id].writer.unsaved.update(range(len(run.results)))
            if was_cancelled:
                self._active[run_id].live.cancelled.set()
            log.info("Run %s goes on, with %d jobs left", run_id, len(assignments))
        await self.launcher.release_leftovers(wanted)

    def resume(self) -> None:
        """Start what `recover` has queued."""
        for dispatch in self._interrupted:
            dispatch.live.start(self._execute(dispatch))
        self._interrupted.clear()

    async def stop(self) -> None:
        """Runs are left for the next coordinator, or cancelled where there can be none."""
        self._is_stopping = True
        end = LiveRun.abandon if self._store.is_durable else LiveRun.cancel
        await asyncio.gather(*(end(active.live) for active in self._active.values()))
        for run_id, retry in self._retries.items():
            retry.cancel()
            if not self._active[run_id].writer.finish():
                log.error("Run %s: its latest results could not be stored", run_id)
        await self.launcher.close()

    async def plan(self, request: CoordinatorServiceRunRequest) -> tuple[Run, list[Assignment]]:
        planned = await self._plan(request)
        return planned.run, planned.assignments

    async def _plan(self, request: CoordinatorServiceRunRequest) -> _Planned:
        suite, nodes, workloads, notices = await as_suite(request, self.launcher)
        set_topology(suite, request.topology, list(nodes), self._data_root)
        baseline = None
        if request.HasField("baseline"):
            baseline = resolve_baseline(request.baseline, lambda run_id: self.find(run_id).run)
        plan = await plan_run(suite, nodes, self.launcher)
        for result in plan.results:
            if result.HasField("failure"):  # no worker has planned it
                result.kind = (
                    workloads[result.workload].kind if result.workload in workloads else ""
                )
                upgrade_result(result)
        whole = RunPlan([*map(copy, plan.results)], plan.assignments, []) if suite.retests else None
        check_same_devices(request.keep, plan.uuids)
        keep_results(plan, request.keep)
        await yield_to_loop()
        run = new_run(plan.results, notices + plan.notices)
        run.suite.CopyFrom(suite)
        await yield_to_loop()
        return _Planned(run, plan.assignments, baseline, whole)

    async def accept(self, request: CoordinatorServiceRunRequest) -> LiveRun:
        if not (earlier := self._store.run_for_request(request.request_id)):
            self._check_room(0)
            planned = await self._plan(request)
            earlier = self._store.run_for_request(request.request_id)  # it may have come meanwhile
        if earlier:
            return self.find(earlier)
        run, assignments, baseline = planned.run, planned.assignments, planned.baseline
        self._check_room(len(run.results))
        self._store.add(
            run, assignments, request.request_id, baseline=baseline, whole=planned.whole
        )
        for result in run.results:
            if result.HasField("failure"):
                self._publish(run, result)
        dispatch = self._queue(run, assignments, has_baseline=baseline is not None)
        dispatch.live.start(self._execute(dispatch))
        log.info("Run %s accepted, with %d results to measure", run.run_id, len(run.results))
        with self._active[run.run_id].writer.writing() as store:
            await store.flush()
        return dispatch.live

    async def cancel(self, live: LiveRun) -> RunSummary:
        if live.run.state not in ENDED:
            log.info("Run %s is being cancelled", live.run.run_id)
            with self._active[live.run.run_id].writer.writing() as store:
                store.note_cancelled(live.run.run_id)
        return await live.cancel()

    def find(self, run_id: str) -> LiveRun:
        """The latest if `run_id` is empty."""
        run_id = self._known(run_id)
        active = self._active.get(run_id)
        return active.live if active else LiveRun(self._store.load(run_id))

    def status(
        self, run_id: str, first: int | None = None, *, with_windows: bool
    ) -> CoordinatorServiceStatusResponse:
        """The page that starts at the result `first`, or else the whole run."""
        run_id = self._known(run_id)
        if active := self._active.get(run_id):
            return active.status.response(first, with_windows=with_windows)
        return stored_status(self._store, run_id, first)

    def summaries(self, limit: int, before_run_id: str) -> list[RunSummary]:
        return [
            summarize(active.live.run) if (active := self._active.get(stored.run_id)) else stored
            for stored in self._store.summaries(limit, before_run_id)
        ]

    def unfinished_before(self, run_id: str) -> list[RunSummary]:
        """The newest first."""
        older = reversed(self._store.unfinished(run_id))
        return [summarize(self._active[unfinished].live.run) for unfinished, _ in older]

    def digests(self, after_run_id: str = "", *, newest_first: bool = False) -> Iterator[RunDigest]:
        for run_id, stored in self._store.digests(after_run_id, newest_first=newest_first):
            yield digest_of(active.live.run) if (active := self._active.get(run_id)) else stored

    async def delete(self, run_ids: Sequence[str]) -> None:
        for run_id in run_ids:
            self._store.check_known(run_id)
            if run_id in self._active:
                raise Unfinished(f"Run {run_id} has not finished. Cancel it, or wait for it.")
        for run_id in run_ids:
            self._store.delete(run_id)
            log.info("Run %s deleted", run_id)
            await yield_to_loop()

    def scrape_targets(self) -> list[dict[str, object]]:
        """For Prometheus, which calls from another thread."""
        runs = [active.live.run for active in list(self._active.values())]
        return scrape_targets(self.launcher.standing_workers, runs)

    def _known(self, run_id: str) -> str:
        if not run_id:
            if not (latest := self._store.summaries(1)):
                raise UnknownRun("This coordinator has had no run yet.")
            return latest[0].run_id
        if run_id not in self._active:
            self._store.check_known(run_id)
        return run_id

    def _room(self) -> int:
        """For more results."""
        held = sum(len(active.live.run.results) for active in self._active.values())
        return MOST_UNFINISHED_RESULTS - held

    def _check_room(self, results: int) -> None:
        if self._is_stopping:
            raise Stopping
        held = MOST_UNFINISHED_RESULTS - self._room()
        if len(self._active) >= MOST_UNFINISHED_RUNS or held + results > MOST_UNFINISHED_RESULTS:
            raise Busy(
                f"The queue is full: {len(self._active):,} runs with {held:,} results are "
                f"unfinished, and it takes {MOST_UNFINISHED_RUNS:,} with "
                f"{MOST_UNFINISHED_RESULTS:,}. Wait, or cancel some."
            )

    async def _execute(self, dispatch: Dispatch) -> None:
        await dispatch.execute()
        retests = Retests(dispatch.live, self._store, self._analyzer)
        while jobs := await retests.next_round(self._room):
            dispatch.submit(jobs)
            await dispatch.execute()

    def _queue(self, run: Run, assignments: list[Assignment], *, has_baseline: bool) -> Dispatch:
        live = LiveRun(run)
        writer = RunWriter(self._store, live)
        self._active[run.run_id] = _Active(
            live, LiveStatus(live, has_baseline=has_baseline), writer
        )

        def on_result(index: int) -> None:
            writer.save_result(index)
            self._publish(run, run.results[index])

        def on_finish() -> None:
            self._fleet.record_verdicts(run)
            self._retire(run)

        live.on_result = on_result
        live.conclude = lambda: conclude_with_verdicts(run, self._analyzer, self.launcher)
        live.on_finish = on_finish
        return Dispatch(RunContext(live, self.launcher, writer), assignments, self._scheduler)

    def _publish(self, run: Run, result: Result) -> None:
        self._fleet.record(result)
        if result.HasField("failure"):
            what = (result.name, result.node, result.failure.cause, result.failure.message)
            log.info("Run %s: %r on %r failed (%s): %r", run.run_id, *what)

    def _retire(self, run: Run) -> None:
        """While the disk is full, the run is served from memory."""
        if not self._active[run.run_id].writer.finish():
            loop = asyncio.get_running_loop()
            self._retries[run.run_id] = loop.call_later(_RETRY_SECONDS, self._retire, run)
            return
        del self._active[run.run_id]
        self._retries.pop(run.run_id, None)
        self._outcomes.labels(state_name(run.state)).inc()
        log.info("Run %s %s", run.run_id, state_name(run.state))

    def _open_assignments(self, run: Run) -> list[Assignment]:
        """Version 1 of the store kept none, so what it left unfinished is lost."""
        unended = {index for index, result in enumerate(run.results) if result.state not in ENDED}
        stored = self._store.assignments(run.run_id)
        assignments = [job for job in stored if not unended.isdisjoint(job.indices)]
        for index in unended.difference(*(job.indices for job in assignments)):
            fail(run.results[index], _NO_RECORD)
            run.results[index].finished.GetCurrentTime()
            self._store.save_results(run, [index])
            self._publish(run, run.results[index])
        return assignments
