"""Follows the script from its start to its end."""

import asyncio
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from trainrate import hooks
from trainrate.hardware.telemetry.monitor import Monitor
from trainrate.hooks.channel import Answer, Profiled, Report
from trainrate.results.place import Place
from trainrate.results.scripts import describe
from trainrate.rpc.scratch import scratch_folder
from trainrate.v1.result_pb2 import Result
from trainrate_services.cli.commands.measure.ranks import Rank, Ranks
from trainrate_services.cli.commands.measure.script import Script, start_script
from trainrate_services.cli.commands.measure.tally import Tally
from trainrate_services.worker.deadlines import Deadline, Deadlines

#: How long a rank may lag, beside a few windows. The others stand still meanwhile.
PATIENCE = 20.0
_PATIENT_WINDOWS = 4
#: How long a script that was stopped may take over its `finally` blocks and atexit.
EXIT_SECONDS = 30.0
_INTERRUPTED_SECONDS = 5.0
_QUIET_SECONDS = 60.0


@dataclass
class Session:
    result: Result
    tally: Tally
    #: Where a profile's trace goes.
    trace: Path
    #: Called after each window, and while nothing has stepped for long.
    on_window: Callable[[], None]
    on_silence: Callable[[], None]
    ranks: Ranks = field(default_factory=Ranks)

    # How it went.
    status: int | None = None
    is_measured: bool = False
    was_killed: bool = False
    is_out_of_step: bool = False
    is_cancelled: bool = False
    expired: Deadline | None = None
    profile_failure: str = "the script ended before its steps were recorded"
    #: Which of the hooks' files there were at last.
    events: set[str] = field(default_factory=set)

    async def run(self, words: Sequence[str], interrupted: asyncio.Event, *, as_json: bool) -> None:
        self._began = time.monotonic()
        self._deadlines = Deadlines(self.result.options, asyncio.get_running_loop().time())
        self._interrupted, self._deadline = interrupted, self._deadlines.of_setup()
        self._monitor = Monitor(self.result.node)
        with scratch_folder() as folder:
            self._private = Path(folder)
            async with self.ranks.listening(self._private / hooks.SOCKET):
                async with start_script(words, self._private, keep_stdout_free=as_json) as script:
                    following = asyncio.create_task(self._follow(script))
                    await self._supervise(script, following)
                await asyncio.wait([following], timeout=1 if self.ranks.members else 0.05)
                following.cancel()
                with suppress(asyncio.CancelledError):
                    await following
            self.events = self.happened()
        self.status = None if script.was_signalled else script.status
        await self._monitor.finish()

    def happened(self) -> set[str]:
        return {path.name for path in self._private.iterdir()}

    def fill(self, result: Result) -> None:
        """With what was measured."""
        result.MergeFrom(self.tally.result())
        result.times.setup = max(0, self.tally.began - self._began)
        self._monitor.summarize_into(result, self.tally.ended)

    async def _supervise(self, script: Script, following: asyncio.Task[None]) -> None:
        """Returns once the script has ended, or has had its chance to."""
        now = asyncio.get_running_loop().time
        quiet_until: float | None = now() + _QUIET_SECONDS
        while not (self.ranks.are_stopping or await script.ends_within(0.25)):
            if following.done():
                following.result()
            if now() >= self._deadline.when:
                self.expired = self._deadline
            self.is_cancelled = self._interrupted.is_set()
            if self.expired or self.is_cancelled or self.is_out_of_step:
                await self._interrupt(script)
                return
            if quiet_until and now() > quiet_until and not self.ranks.members:
                quiet_until = None
                self.on_silence()
        self.was_killed = not await script.ends_within(EXIT_SECONDS)
        if self.ranks.are_stopping and not self.was_killed:
            await self.ranks.leave_within(EXIT_SECONDS)

    async def _interrupt(self, script: Script) -> None:
        """A script that steps is stopped at its next window, and any other gets a Ctrl-C."""
        if self.ranks.members and await script.ends_within(_INTERRUPTED_SECONDS):
            return
        if not (self.ranks.are_stopping and await script.ends_within(EXIT_SECONDS)):
            script.send(signal.SIGINT)
            await script.ends_within(_INTERRUPTED_SECONDS)

    async def _follow(self, script: Script) -> None:
        ranks, tally = self.ranks, self.tally
        await ranks.gather(PATIENCE)
        await asyncio.to_thread(describe, self.result, [rank.hello for rank in ranks.members])
        self._monitor.start([script.pid], self.result.devices)
        on_cpu = Place.of(self.result).is_cpu
        while reports := await self._next_reports():
            if not tally.steps:
                self._deadline = self._deadlines.of_measuring(asyncio.get_running_loop().time())
            # Steps with no sync after them may still have been queued on an accelerator.
            tally.add(reports, is_timed=on_cpu or not reports[0].is_cut_short)
            if reports[0].is_cut_short:
                break
            self.is_measured = tally.timer.progress >= 1
            if self.is_measured or self._interrupted.is_set() or self.expired:
                self._monitor.stop()
                if self.is_measured and self.result.options.profile:
                    await self._profile()
                self._stop(script)
                return
            ranks.answer(tally.next_window(len(ranks.members)))
            self.on_window()
        self._monitor.stop()
        ranks.answer(Answer("ignore"))

    async def _next_reports(self) -> list[Report]:
        """One from each rank. Empty once any has ended, or if they do not keep step."""
        waits = [asyncio.create_task(rank.messages.get()) for rank in self.ranks.members]
        try:
            done, _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            first = done.pop().result()
            if not isinstance(first, Report):
                return []
            patience = PATIENCE + _PATIENT_WINDOWS * (first.ends[-1] - first.opened)
            _, late = await asyncio.wait(waits, timeout=patience)
        finally:
            for wait in waits:
                wait.cancel()
        if late:
            self.is_out_of_step = not first.is_cut_short
            return []
        reports = [report for wait in waits if isinstance(report := wait.result(), Report)]
        agree = len(reports) == len(waits) and len({len(each.ends) for each in reports}) == 1
        return reports if agree else []

    async def _profile(self) -> None:
        windows = self.tally.result().windows
        steady = [window for window in windows if not window.warmup]
        seconds = sum(window.seconds for window in steady) / sum(window.steps for window in steady)
        first, *others = members = self.ranks.members
        answer = Answer("profile", step_seconds=seconds)
        self.trace.parent.mkdir(exist_ok=True)
        first.answer(replace(answer, trace=str(self.trace.absolute())))
        for rank in others:
            rank.answer(answer)
        failures = await asyncio.gather(*map(_profile_failure, members))
        if failures[0] is not None:
            self.profile_failure = failures[0]

    def _stop(self, script: Script) -> None:
        self.ranks.dismissal = Answer("stop")
        (self._private / hooks.STOPPED).touch()
        script.hold_shells([rank.hello.pid for rank in self.ranks.members])
        self.ranks.answer(Answer("stop"))


async def _profile_failure(rank: Rank) -> str | None:
    while message := await rank.messages.get():
        if isinstance(message, Profiled):
            return message.failure
    return None
