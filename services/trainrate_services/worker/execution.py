"""Runs a plan's processes in parallel, and finds out how each ended."""

import asyncio
import json
import sys
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field

from google.protobuf.json_format import ParseDict

from trainrate.hardware.telemetry.monitor import Monitor
from trainrate.profiling.summary import mean_step, no_profile
from trainrate.results.runs import fail, join_ranks
from trainrate.rpc.live import finishes_before
from trainrate.timing.windows import append_bounded
from trainrate.training.job import Job
from trainrate.v1.event_pb2 import Progress
from trainrate.v1.result_pb2 import Failure, Result, State, Window
from trainrate_services.worker.deadlines import Deadlines
from trainrate_services.worker.fabric_steps import FabricSteps
from trainrate_services.worker.plan import Plan
from trainrate_services.worker.process import Child, redact, start_child

# After one rank fails, how long the others have to say why before they are killed.
_RANK_GRACE_SECONDS = 1.0
# A process that has been silent for this many times its longest window is taken to hang.
_SILENT_WINDOWS = 4
# A profile is given up after this long, plus the time of so many optimizer steps.
_PROFILE_SECONDS, _PROFILE_STEPS = 300, 20

#: Takes a result's latest window, and its progress but for the names.
OnWindow = Callable[[Window, Progress], None]


@dataclass
class _Process:
    job: Job
    child: Child
    windows: list[Window] = field(default_factory=list)
    #: Its result as it stood after its first step.
    ready: Result | None = None
    #: Its result as it stood when its measurement ended.
    measured: Result | None = None
    #: Its result, whole but for the profile.
    unprofiled: Result | None = None
    result: Result | None = None
    #: When its latest message came, or the start command.
    last_seen: float = 0.0
    #: The length of its windows since the start command.
    trained: float = 0.0
    is_warm: bool = False


class Execution:
    def __init__(
        self,
        plan: Plan,
        deadlines: Deadlines,
        on_window: OnWindow,
        monitors: Sequence[Monitor] = (),
        on_warm: Callable[[], None] = lambda: None,
        steps: FabricSteps | None = None,
    ) -> None:
        """`monitors` has one for each of the plan's results, or none.

        `on_warm` is called for each window from the end of every process's minimum warm-up.
        """
        self._plan = plan
        self._deadlines = deadlines
        self._deadline = deadlines.of_setup()
        self._timeout = asyncio.timeout_at(self._deadline.when)
        self._now = asyncio.get_running_loop().time
        self._is_measuring = self._has_ended = False
        self._on_window = on_window
        self._monitors = monitors
        self._on_warm = on_warm
        self._steps = steps or FabricSteps()
        self._processes: list[_Process] = []
        self._rank_failed = asyncio.Event()

    async def run(self, cancelled: asyncio.Event) -> list[Result]:
        """What was found out for each of the plan's results. Its processes are gone by then."""
        async with AsyncExitStack() as stack:
            for job in self._plan.jobs:
                child = await stack.enter_async_context(start_child(job, self._environment()))
                self._processes.append(_Process(job, child))
            with suppress(TimeoutError):
                async with self._timeout:
                    await finishes_before(self._follow_all(), cancelled)
            self._has_ended = True
            await asyncio.gather(*(process.child.kill() for process in self._processes))
            results = [self._outcome(process) for process in self._processes]
        return [join_ranks(results)] if self._plan.is_distributed else results

    def _environment(self) -> dict[str, str]:
        if 1 < self._plan.jobs[0].world_size == len(self._plan.jobs):  # all on this node
            return {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
        return {}

    async def _follow_all(self) -> None:
        following = asyncio.gather(*map(self._follow, range(len(self._processes))))
        if not await finishes_before(asyncio.shield(following), self._rank_failed):
            await asyncio.wait([following], timeout=_RANK_GRACE_SECONDS)

    async def _follow(self, index: int) -> None:
        process = self._processes[index]
        async for message in process.child.messages():
            process.last_seen = self._now()
            match message["kind"]:
                case "window":
                    window = ParseDict(message["window"], Window())
                    self._add_window(index, window, message["progress"])
                    self._check_warm(process, window)
                    continue
                case "reply":
                    self._steps.take_reply(message["response"])
                    continue
                case "ready":
                    process.ready = ParseDict(message["result"], Result())
                case "measured":
                    process.measured = ParseDict(message["result"], Result())
                    self._stop_monitor(index)
                case "profiling":
                    process.unprofiled = ParseDict(message["result"], Result())
                    self._limit_profiling()
                case "result":
                    process.result = ParseDict(message["result"], Result())
                    break
            self._check_barriers()
        self._stop_monitor(index)
        await process.child.wait()
        if process.result is None and not process.child.was_killed:
            process.result = Result(failure=process.child.explain_death())
            process.result.MergeFrom(process.ready or Result())
        if process.result and process.result.HasField("failure") and self._plan.is_distributed:
            self._rank_failed.set()
        self._check_barriers()

    def _add_window(self, index: int, window: Window, ratio: float) -> None:
        windows = self._processes[index].windows
        before = len(windows)
        append_bounded(windows, window)
        first = before if len(windows) > before else 0  # a merge replaces them all
        if index < len(self._plan.results):
            progress = Progress(
                index=index,
                rate=window.items / window.seconds,
                ratio=ratio,
                warmup=window.warmup,
                metrics=window.metrics,
                windows=windows[first:],
                first_window=first,
            )
            self._on_window(window, progress)

    def _check_warm(self, process: _Process, window: Window) -> None:
        if self._is_measuring:
            process.trained += window.seconds
            process.is_warm |= (
                process.trained >= self._deadlines.options.warmup or not window.warmup
            )
            if all(each.is_warm or each.result for each in self._processes):
                self._on_warm()

    def _check_barriers(self) -> None:
        """A barrier at the start and at the stop, among the processes that are still running."""
        living = [process for process in self._processes if process.result is None]
        all_ready = all(process.ready is not None for process in living)
        if all_ready and not self._is_measuring:
            self._start_measuring()
        for command, due in (
            ("start", all_ready),
            ("stop", all(process.measured is not None for process in living)),
        ):
            for process in living if due else ():
                process.child.send(json.dumps(command))

    def _start_measuring(self) -> None:
        if self._has_ended or self._timeout.expired():
            return
        self._is_measuring = True
        if self._plan.jobs[0].in_pairs:
            self._steps.open([process.child for process in self._processes])
        self._deadline = self._deadlines.of_measuring(self._now())
        self._timeout.reschedule(self._deadline.when)
        for process in self._processes:
            process.last_seen = self._now()
        for index, monitor in enumerate(self._monitors):
            processes = self._processes if self._plan.is_distributed else [self._processes[index]]
            monitor.start(
                [pid for process in processes if (pid := process.child.pid)],
                [
                    device
                    for process in processes
                    if process.ready
                    for device in process.ready.devices
                ],
            )

    def _limit_profiling(self) -> None:
        results = [process.unprofiled or process.result for process in self._processes]
        if all(results) and not (self._has_ended or self._timeout.expired()):
            step = max(mean_step(result) for result in results if result)
            step *= self._plan.jobs[0].params.get("accumulation_steps", 1)
            limit = self._now() + _PROFILE_SECONDS + _PROFILE_STEPS * step
            self._timeout.reschedule(min(limit, self._deadline.when))

    def _stop_monitor(self, index: int) -> None:
        if self._monitors:
            self._monitors[0 if self._plan.is_distributed else index].stop()

    def _outcome(self, process: _Process) -> Result:
        result = self._despite_profile(process)
        if result is None and process.job.has_peers:
            # It was only keeping up the load for a device that never finished.
            nothing_owed = not (process.job.evaluate or process.job.save_checkpoints)
            result = process.measured if nothing_owed else None
            if result and process.job.profile:
                result.warnings.append(no_profile("another device was never measured"))
        if result is None:
            result = Result(state=State.STATE_CANCELLED)
            result.MergeFrom(process.ready or Result())
            if self._timeout.expired():
                fail(result, self._explain_timeout(process))
        elif result.HasField("failure"):
            fail(result, result.failure)
        else:
            result.state = State.STATE_SUCCEEDED
        if result.HasField("failure"):
            result.failure.message = redact(result.failure.message)
            result.failure.log = process.child.log
        if not result.windows:
            result.windows.extend(process.windows)
        return result

    def _despite_profile(self, process: _Process) -> Result | None:
        """A profile that fails costs no rate, unless the device has computed a wrong result."""
        result, earlier = process.result, process.unprofiled
        if not earlier or (result and result.failure.cause in ("", "wrong_result")):
            return result
        if result:
            why = f"its steps failed as {result.failure.cause}. {redact(result.failure.message)}"
        else:
            why = "it timed out" if self._timeout.expired() else "the job was stopped"
        # A rank that only lost a peer would repeat what that one says.
        if process.job.rank == 0 or (result and result.failure.cause != "lost"):
            earlier.warnings.append(no_profile(why))
        return earlier

    def _explain_timeout(self, process: _Process) -> Failure:
        where = f"{sum(window.steps for window in process.windows)} steps were reported"
        if process.ready and not self._is_measuring:
            where = "it was waiting for another device's first step"
        option, seconds = self._deadline.option, self._deadline.seconds
        phase = "Not finished" if self._is_measuring else "Not finished with its set-up"
        hangs = self._hangs(process)
        remedy = "It seems to hang. If it is only slow, raise" if hangs else "Raise"
        message = f"{phase} after {seconds:g} s; {where}. {remedy} the {option}."
        return Failure(cause="timeout", message=message, inconclusive=not hangs)

    def _hangs(self, process: _Process) -> bool:
        """As opposed to being too slow for its timeout, which is no fault of the node."""
        if process.measured or (process.ready and not self._is_measuring):
            return False  # evaluation reports nothing, and neither does a wait for the others
        if not process.ready:
            halfway = self._deadline.when - self._deadline.seconds / 2
            if any(peer.ready and peer.last_seen < halfway for peer in self._processes):
                return True
            if not process.windows or process.job.params.get("compile"):
                return False
        seconds = [window.seconds for window in process.windows]
        longest = max([self._deadlines.options.sample_duration, *seconds])
        return self._deadline.when - process.last_seen > _SILENT_WINDOWS * longest
