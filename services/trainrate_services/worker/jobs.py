"""A worker's jobs: one runs at a time, and the latest are remembered."""

import asyncio
import logging
import math
import socket
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from trainrate.results import ENDED, new_run, state_name
from trainrate.rpc.live import LiveRun, finishes_before
from trainrate.rpc.transport import UnknownRun
from trainrate.spec.spec import all_fields
from trainrate.telemetry.findings import explain
from trainrate.v1.event_pb2 import Progress
from trainrate.v1.result_pb2 import Window
from trainrate.v1.workload_pb2 import WorkloadServiceRunRequest
from trainrate_services.worker.batch_size import find_batch_size
from trainrate_services.worker.execution import Execution
from trainrate_services.worker.metrics import WorkerMetrics
from trainrate_services.worker.plan import Plan, Planner

REMEMBERED_JOBS = 32
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Accepted:
    live: LiveRun
    request_id: str
    rendezvous_port: int


class Jobs:
    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self.metrics = WorkerMetrics()
        self._accepted: dict[str, Accepted] = {}
        self._turn = asyncio.Lock()

    async def accept(self, request: WorkloadServiceRunRequest) -> Accepted:
        plan = await self.planner.plan(request)
        for accepted in self._accepted.values():
            if request.request_id and accepted.request_id == request.request_id:
                return accepted
        live = LiveRun(new_run(plan.results, plan.notices))
        listener = _listen_for_ranks(plan)
        accepted = Accepted(live, request.request_id, listener.getsockname()[1] if listener else 0)
        self._accepted[live.run.run_id] = accepted
        ended = [run_id for run_id, old in self._accepted.items() if old.live.run.state in ENDED]
        for run_id in ended[:-REMEMBERED_JOBS]:
            del self._accepted[run_id]
        # Every node of a team sees the team's rate, and only one may export it.
        metrics = self.metrics if plan.jobs[0].rank == 0 else WorkerMetrics()
        live.on_result = lambda index: metrics.end(live.run.results[index])
        live.on_finish = lambda: log.info("Job %s %s", live.run.run_id, state_name(live.run.state))
        live.start(self._work(live, self._with_places(plan, live, listener), listener, metrics))
        return accepted

    def find(self, run_id: str) -> LiveRun:
        if accepted := self._accepted.get(run_id or next(reversed(self._accepted), "")):
            return accepted.live
        raise UnknownRun(
            f"This worker knows no job {run_id!r}. It keeps its last {REMEMBERED_JOBS} until it "
            "restarts; the coordinator keeps all."
            if run_id
            else "This worker has run no job yet."
        )

    async def cancel_all(self) -> None:
        await asyncio.gather(*(accepted.live.cancel() for accepted in self._accepted.values()))

    def _with_places(self, plan: Plan, live: LiveRun, listener: socket.socket | None) -> Plan:
        """Tell each process where its files go and where its team meets."""
        folder = self.planner.state / "files" / f"{self.planner.workload.name}-{live.run.run_id}"
        jobs = [
            replace(job, files=str(folder / job.devices[0].replace(":", "-"))) for job in plan.jobs
        ]
        if listener:
            jobs = [
                replace(job, rendezvous=f"127.0.0.1:{listener.getsockname()[1]}") for job in jobs
            ]
            jobs[0] = replace(jobs[0], rendezvous_fd=listener.fileno())
        return replace(plan, jobs=jobs)

    async def _work(
        self, live: LiveRun, plan: Plan, listener: socket.socket | None, metrics: WorkerMetrics
    ) -> None:
        results = live.run.results

        def on_window(index: int, window: Window, ratio: float) -> None:
            result = results[index]
            metrics.report(result, window, ratio)
            live.report(
                Progress(
                    index=index,
                    workload=result.workload,
                    node=result.node,
                    device=result.device,
                    unit=result.unit,
                    rate=window.items / window.seconds,
                    ratio=ratio,
                    warmup=window.warmup,
                    metrics=window.metrics,
                )
            )

        async with AsyncExitStack() as stack:
            if listener:
                stack.enter_context(listener)
            if not await finishes_before(stack.enter_async_context(self._turn), live.cancelled):
                return
            deadline = asyncio.get_running_loop().time() + results[0].options.timeout
            for index, result in enumerate(results):
                live.begin(index)
                metrics.begin(result)
            if results[0].auto_batch_size:
                limit = all_fields(self.planner.workload.spec)["batch_size"].max or math.inf
                size = await find_batch_size(plan, limit, deadline, live.cancelled)
                plan = plan.with_batch_size(size)
                for result in results:
                    result.params["batch_size"] = size
            monitors = [stack.enter_context(self.metrics.monitoring(result)) for result in results]
            outcomes = await Execution(plan, on_window, monitors).run(deadline, live.cancelled)
            await asyncio.gather(*(monitor.finish() for monitor in monitors))
            for index, outcome in enumerate(outcomes):
                results[index].MergeFrom(outcome)
                monitors[index].summarize_into(results[index])
                # Where no model is fed, as in `loader`, waiting for data is the work itself.
                explain(results[index], feeds_model=bool(self.planner.workload.spec.training))
                results[index].files.extend(
                    sorted(map(str, Path(plan.jobs[index].files).glob("*")))
                )
                live.end(index, results[index])


def _listen_for_ranks(plan: Plan) -> socket.socket | None:
    """Rank 0's rendezvous. The worker binds it, so that two jobs can never pick one port."""
    first = plan.jobs[0]
    if not plan.is_team or first.rank > 0:
        return None
    return socket.create_server(("127.0.0.1" if first.team_size == len(plan.jobs) else "", 0))
