"""Turns optimizer steps into windows, reports those, and does what the command answers."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Callable
from time import monotonic
from typing import Any, NoReturn

import torch

from . import FOLDER, facts
from .batches import Batches, Fetch, threads
from .channel import MOST_STEPS_WITHOUT_BATCH, Answer, Channel, Profiled, Report, Stopping

_SYNCHRONIZED = ("cuda", "xpu", "mps")


class Steps:
    """One for each process."""

    def __init__(self) -> None:
        self._channel: Channel | None = None
        self.has_compiled = False
        self.reset()

    def reset(self) -> None:
        """Also in a forked child, which must not speak for its parent."""
        if self._channel:
            self._channel.close()
        self.batches = Batches()
        self.profiler: Any = None
        self._channel = None
        self._report = Report(opened=0.0)
        #: None while the answer to the last report has not been read.
        self._answer: Answer | None = Answer("measure", steps=1)
        self._depth, self._thread = 0, threads.current
        #: The optimizer that began this round, and those that have stepped since.
        self._leader: Callable[[], object] = lambda: None
        self._followers: tuple[weakref.ref[Any], ...] = ()
        self._devices: list[torch.device] = []
        self._steps_without_batch: int | None = None
        self._compile_began = 0.0

    def add_fetch(self, fetch: Fetch) -> None:
        self._report.opened = self._report.opened or fetch.began
        self.batches.fetches.append(fetch)
        if self._depth and fetch.samples != 0 and fetch.thread is self._thread:
            self._depth = 0  # the script has caught an exception from a step

    def add_backward(self, _: object) -> None:
        self._report.opened = self._report.opened or monotonic()
        self.batches.backwards += 1

    def enter_optimizer(self, _: object) -> None:
        self._report.opened = self._report.opened or monotonic()
        self._thread = threads.current
        self._depth += 1

    def leave_optimizer(self, optimizer: Any) -> None:
        """Of several optimizers, the one that steps again first begins the next round."""
        if self._depth > 1:  # it is wrapped in another
            self._depth -= 1
            return
        self._depth = 0
        if self._leader() is optimizer:
            self._followers = ()
        elif self._leader() is None or weakref.ref(optimizer) in self._followers:
            self._leader, self._followers = weakref.ref(optimizer), ()
        else:
            self._followers += (weakref.ref(optimizer),)
            return
        self._end_step(optimizer)

    def begin_compile(self, *_: object) -> None:
        self.has_compiled, self._compile_began = True, monotonic()

    def end_compile(self, *_: object) -> None:
        if self._compile_began:
            self._report.compile += monotonic() - self._compile_began

    def finish(self) -> None:
        """As the process exits."""
        if self.profiler:
            self._end_profile()
        elif self._channel and self._report.ends:
            self._report.is_cut_short = True
            self._channel.send(self._report)
        stopped = self._answer and self._answer.action == "stop"
        if stopped and facts.is_distributed(torch):
            torch.distributed.destroy_process_group()  # as the script would have, after its loop

    def _end_step(self, optimizer: Any) -> None:
        if not self._channel:
            self._channel = self._connect(optimizer)
        # An answer is read one step late, so that the script does not wait while the command
        # thinks. Every rank reads it at the same step.
        answer = self._answer = self._answer or self._channel.receive()
        if answer.action == "measure":
            self._count_step()
            if self._is_due(answer) and not self._is_capturing():
                self._close_window(self._channel)
        elif answer.action == "profile":
            self._profile(answer)
        elif answer.action == "stop":
            self._stop()

    def _connect(self, optimizer: Any) -> Channel:
        self._devices = _accelerators(optimizer)
        channel = Channel()
        channel.send(facts.introduce(torch, self._devices))
        return channel

    def _count_step(self) -> None:
        report = self._report
        if self.batches.end_step(report, self._thread):
            self._steps_without_batch = 0
        elif self._steps_without_batch is None:
            report.uncounted = "no_loader"
        else:
            self._steps_without_batch += 1
        report.steps_without_batch = self._steps_without_batch or 0
        report.ends.append(monotonic())

    def _is_due(self, due: Answer) -> bool:
        report = self._report
        if len(report.ends) >= due.steps or report.samples >= due.samples:
            return True
        if report.ends[-1] - report.opened < due.seconds:
            return False
        # Where a batch serves several steps, every window ends at the same one of them.
        return not 0 < report.steps_without_batch <= MOST_STEPS_WITHOUT_BATCH

    def _is_capturing(self) -> bool:
        """A sync would break the capture of a CUDA graph."""
        uses_cuda = any(device.type == "cuda" for device in self._devices)
        return uses_cuda and torch.cuda.is_current_stream_capturing()

    def _close_window(self, channel: Channel) -> None:
        self._synchronize()
        report, now = self._report, monotonic()
        report.ends[-1] = now  # the synchronization belongs to the last step
        report.peak_memory = facts.peak_memory(torch, self._devices)
        self._report, self._answer = Report(opened=now), None
        channel.send(report)

    def _synchronize(self) -> None:
        for device in self._devices:
            getattr(torch, device.type).synchronize(*([] if device.type == "mps" else [device]))

    def _profile(self, answer: Answer) -> None:
        if not self.profiler:
            from .recorder import Recorder  # type: ignore[import-not-found]  # copied here

            trace = answer.trace or None
            self.profiler = Recorder(trace, answer.step_seconds, harness=[str(FOLDER)])
        elif self.profiler.step():
            self._end_profile()
            self._answer = self._channel.receive() if self._channel else None
            self._stop()

    def _end_profile(self) -> None:
        profiler, self.profiler = self.profiler, None
        profiler.close()
        if self._channel:
            self._channel.send(Profiled(profiler.failure))

    def _stop(self) -> NoReturn:
        """`finally` blocks and atexit run; `except Exception` and code after the loop do not."""
        self._synchronize()  # so that no other rank still waits for this one's kernels
        if self._channel:
            self._channel.send(Stopping())
        main = threading.main_thread()
        if threading.current_thread() is not main and main.is_alive():
            exit_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
            exit_in(ctypes.c_ulong(main.ident or 0), ctypes.py_object(SystemExit))
        raise SystemExit(0)


def _accelerators(optimizer: Any) -> list[torch.device]:
    """Those with its parameters. One process may also fill others, as with DataParallel."""
    used = {p.device for group in optimizer.param_groups for p in group["params"]}
    if torch.cuda.is_initialized():
        in_group = facts.is_distributed(torch)
        indices = [torch.cuda.current_device()] if in_group else range(torch.cuda.device_count())
        if not (in_group and any(device.type == "cuda" for device in used)):
            used |= {torch.device("cuda", n) for n in indices if torch.cuda.memory_reserved(n)}
    return sorted((d for d in used if d.type in _SYNCHRONIZED), key=lambda d: d.index or 0)
