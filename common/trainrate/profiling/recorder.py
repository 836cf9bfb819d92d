"""Records a few steps with torch.profiler, and saves them as a Chrome trace.

It also runs in users' own environments, so it needs only torch and Python 3.9.

The trace has a lead-in step, the timed steps, and steps in which each source line leaves a mark.
torch's own stacks name a function's first line, not the one that runs, and would slow the timed
steps. Boundaries are marks too: a range that began in an optimizer hook would not nest.
"""

from __future__ import annotations

import gzip
import json
import linecache
import math
import os
import re
import shutil
import sys
import sysconfig
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch.profiler import ProfilerActivity, record_function

_NAMES = {"step": "Step boundary", "fetch": "Fetch a batch"}
# Each stage has as many steps as the most generous of its (seconds, steps) limits allows. The
# warm-up drains a loader's queue, which fills while the profiler starts, and workers come in turns.
_WARMUP, _TIMED, _MARKED = [(1.5, 200), (5, 16)], [(1, 100), (4, 8)], [(0.2, 10)]
# Past this many marks, only a line's first few runs leave one.
_MOST_MARKS, _FIRST_RUNS = 30_000, 3
# On a CPU these run no operator that would show in the trace.
_HOST_READS = ("cpu", "numpy", "tolist")
_STDLIB = sysconfig.get_path("stdlib")


class Recorder:
    """Make it at a step boundary, and call `step` at each later one. No method raises."""

    def __init__(
        self, path: str | None, step_seconds: float, harness: Sequence[str] = (), period: int = 1
    ) -> None:
        """Without a `path` it only counts, so that every rank takes equally many steps.

        No line within the `harness` paths is named. Steps are recorded in multiples of `period`.
        """

        def fitting(limits: Sequence[tuple[float, int]]) -> int:
            return int(max(min(most, span / max(step_seconds, 1e-9)) for span, most in limits))

        def whole(steps: int) -> int:
            return period * max(1, math.ceil(steps / period))

        #: Why there is no trace.
        self.failure = ""
        self._path = path
        self._timed = whole(fitting(_TIMED))
        self._start_at = fitting(_WARMUP)
        self._mark_at = self._start_at + 1 + self._timed
        marked = whole(fitting(_MARKED))
        #: How many it takes in all.
        self.steps = self._mark_at + marked
        self._taken = 0
        self._lines = _LineMarker(harness, seconds=10 + 3 * marked * step_seconds)
        self._profiler: Any = None
        self._is_recording = False
        if path:
            self._attempt(self._prepare)
            self._attempt(self._at_boundary)

    def step(self) -> bool:
        """Whether it has finished."""
        self._taken += 1
        self._attempt(self._at_boundary)
        if self._taken >= self.steps:
            self.close()
        return self._taken >= self.steps

    def fetching(self) -> AbstractContextManager[Any]:
        return record_function(_NAMES["fetch"]) if self._is_recording else nullcontext()

    def close(self) -> None:
        """Saves the steps that it has, if they are enough."""
        self._lines.stop()
        if self._profiler and self._taken < self._start_at + 2:
            self.failure = self.failure or "training ended before a step could be recorded"
        self._attempt(self._save)
        with suppress(Exception):
            self._stop()

    def _attempt(self, action: Callable[[], None]) -> None:
        if self.failure:
            return
        try:
            action()
        except Exception as error:
            self.failure = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
            self.close()

    def _prepare(self) -> None:
        if torch.autograd._profiler_enabled():  # type: ignore[attr-defined]
            self.failure = "another profiler is running"
        elif not torch.autograd.kineto_available():  # type: ignore[attr-defined]
            self.failure = "this build of torch has no Kineto, which the official wheels have"
        if self.failure:
            return
        activities = [ProfilerActivity.CPU]
        for kind in ("cuda", "xpu"):  # only one in use, or the profiler would open it
            if hasattr(torch, kind) and getattr(torch, kind).is_initialized():
                activities.append(getattr(ProfilerActivity, kind.upper()))
        if len(activities) == 1:  # or Kineto prints an error, for finding no GPU
            os.environ.setdefault("KINETO_LOG_LEVEL", "6")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of a second cycle, which there is not
            profiler = torch.profiler.profile(activities=activities)
            profiler.prepare_trace()
        self._profiler = profiler

    def _at_boundary(self) -> None:
        if not self._profiler:
            return
        if self._taken == self._start_at:
            self._profiler.start_trace()
            self._is_recording = True
        if self._taken > self._start_at:
            _mark(_NAMES["step"])
        if self._taken == self._mark_at:
            self._lines.start()

    def _stop(self) -> None:
        profiler, self._profiler = self._profiler, None
        was_recording, self._is_recording = self._is_recording, False
        if profiler:
            if not was_recording:
                profiler.start_trace()  # a prepared one cannot be stopped
            profiler.stop_trace()

    def _save(self) -> None:
        if not (self._path and (profiler := self._profiler)):
            return
        self._stop()
        legend = {**_NAMES, "timed_steps": self._timed, "marks": self._lines.legend()}
        with tempfile.TemporaryDirectory() as folder:
            plain, packed = Path(folder, "trace.json"), Path(folder, "trace.gz")
            profiler.export_chrome_trace(str(plain))
            # Not as the profiler's metadata, in which it replaces backslashes.
            with plain.open("rb") as source, gzip.open(packed, "wb", compresslevel=3) as target:
                opening = f'{{"trainrate": {json.dumps(legend)},'.encode()
                target.write(source.read(64).replace(b"{", opening, 1))
                shutil.copyfileobj(source, target)
            Path(self._path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(packed, self._path)


class _LineMarker:
    """Marks in the trace each line that runs outside torch, NumPy and the standard library."""

    def __init__(self, harness: Sequence[str], seconds: float) -> None:
        self._unnamed = (__file__, *torch.__path__, *harness)
        self._seconds = seconds
        self._deadline = 0.0
        self._owners: dict[str, str] = {}
        self._names: dict[Any, str] = {}
        self._runs: Counter[Any] = Counter()
        self._marks = 0
        self._latest: Any = None
        self._earlier: Any = None
        self._tracer: Any = self._trace

    def start(self) -> None:
        self._earlier = sys.gettrace(), sys.getprofile()
        self._deadline = time.monotonic() + self._seconds
        watcher: Any = self._watch_calls
        if dynamo := sys.modules.get("torch._dynamo"):  # or it would try to compile these
            self._tracer, watcher = dynamo.disable(self._tracer), dynamo.disable(watcher)
        frame: FrameType | None = sys._getframe()
        self._mark_line(frame)
        while frame:  # `settrace` reaches only the frames that begin later
            if self._owner(frame):
                frame.f_trace = self._tracer
            frame = frame.f_back
        sys.setprofile(watcher)
        sys.settrace(self._tracer)

    def stop(self) -> None:
        if self._earlier:
            (trace, profile), self._earlier = self._earlier, None
            sys.settrace(trace)
            sys.setprofile(profile if callable(profile) else None)

    def legend(self) -> dict[str, Any]:
        """What each mark's name stands for."""
        return {
            name: {
                "call": call,
                "lines": [
                    {"file": file, "line": line, "code": linecache.getline(file, line).strip()}
                    for file, line in lines
                ],
            }
            for (lines, call), name in self._names.items()
        }

    def _trace(self, frame: FrameType, event: str, _: Any) -> Any:
        if not (self._earlier and self._owner(frame)):
            return None
        if time.monotonic() > self._deadline:
            self._mark_line(None)
            self.stop()
        elif event != "call":
            self._mark_line(frame.f_back if event == "return" else frame)
        return self._tracer

    def _watch_calls(self, frame: FrameType, event: str, callee: Any) -> None:
        if event == "c_call" and getattr(callee, "__name__", "") in _HOST_READS:
            if isinstance(getattr(callee, "__self__", None), torch.Tensor):
                self._mark_line(frame, f"Tensor.{callee.__name__}")
        elif event == "call" and frame.f_code.co_name == "synchronize":
            module = frame.f_globals.get("__name__")
            if module in ("torch.cpu", "torch.accelerator"):
                self._mark_line(frame, f"{module}.synchronize")

    def _mark_line(self, frame: FrameType | None, call: str = "") -> None:
        key = self._lines_of(frame), call
        self._runs[key] += 1
        if self._marks >= _MOST_MARKS and self._runs[key] > _FIRST_RUNS:
            key = (), ""
        if key == self._latest and not key[0]:
            return
        if key not in self._names:
            where = " > ".join(f"{Path(file).name}:{line}" for file, line in key[0])
            name = f"{where or 'No line'} {call}".strip() + f" #{len(self._names)}"
            self._names[key] = re.sub(r"[^\w .:>#-]", "_", name, flags=re.ASCII)
        self._latest = key
        self._marks += 1
        _mark(self._names[key])

    def _lines_of(self, frame: FrameType | None) -> tuple[tuple[str, int], ...]:
        """The user's innermost line, then that of a library which it called."""
        lines: tuple[tuple[str, int], ...] = ()
        while frame:
            owner = self._owner(frame)
            if owner == "user" or (owner and not lines):
                lines = ((frame.f_code.co_filename, frame.f_lineno or 0), *lines)
            if owner == "user":
                break
            frame = frame.f_back
        return lines

    def _owner(self, frame: FrameType) -> str:
        """`user`, `library`, or empty for code whose lines are never named."""
        file = frame.f_code.co_filename
        if file not in self._owners:
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            if package in ("torch", "numpy") or any(map(Path(file).is_relative_to, self._unnamed)):
                self._owners[file] = ""
            elif "site-packages" in file or "dist-packages" in file:
                self._owners[file] = "library"
            else:
                generated = file.startswith("<") and package != "__main__"
                self._owners[file] = "" if generated or file.startswith(_STDLIB) else "user"
        return self._owners[file]


def _mark(name: str) -> None:
    with record_function(name):
        pass
