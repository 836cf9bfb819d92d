"""This node's end of a pair of NICs, and how its bandwidth and latency are timed."""

import statistics
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from trainrate.hardware import nccl
from trainrate.results.failures import OUT_OF_MEMORY, device_error
from trainrate.v1.fabric_pb2 import Connection, MeasurePairs, NicReport

from .groups import new_group

# The best of so many is steady even on a busy host, where their mean is not.
TRANSFERS = 7
PINGS = 15
# Of a round that saturates. In this part every pair has begun, and none has ended.
INTERVAL = (0.2, 0.9)
_POLL_SECONDS = 0.02
_LONGEST_ERROR = 200


class Pair:
    """Each step runs on a thread, which is left behind if it hangs, as on a cut link."""

    def __init__(self, connection: Connection, interface: str, device: torch.device) -> None:
        self._connection, self._interface, self._device = connection, interface, device
        self._report = NicReport(rail=connection.rail)
        self._group: Any = None
        self._thread = threading.Thread()
        self._error: Exception | None = None
        self._timeout = self._deadline = 0.0
        # A kernel that hangs holds up its stream.
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def connect(self, timeout: float) -> None:
        def work() -> None:
            self._group = new_group(self._connection, self._interface, self._device, timeout)
            self._all_reduce(torch.zeros(1, device=self._device))  # NCCL connects on first use

        self._start(work, timeout)

    def measure(self, asked: MeasurePairs) -> None:
        def work() -> None:
            buffer = torch.zeros(max(1, int(asked.bytes) // 4), device=self._device)
            if asked.saturate:
                times = self._repeat(buffer, asked.seconds)
                self._report.bandwidth = buffer.nbytes * steady_rate(times, asked.seconds)
            else:
                pings = self._repeat(buffer[:1], asked.seconds, PINGS)
                self._report.latency = statistics.median(end - start for start, end in pings)
                times = self._repeat(buffer, asked.seconds, TRANSFERS)
                # In an all-reduce of two ranks, each sends as much as the buffer holds.
                self._report.bandwidth = buffer.nbytes / min(end - start for start, end in times)

        if not self._report.error:
            self._start(work, asked.timeout)

    def wait(self) -> NicReport:
        while self._thread.is_alive() and time.monotonic() < self._deadline:
            self._thread.join(_POLL_SECONDS)
        if self._report.error:
            return NicReport(rail=self._report.rail, error=self._report.error)
        if self._thread.is_alive():
            self._report.error = f"No answer in {self._timeout:.3g} s."
        elif self._error:
            text = str(self._error).strip()
            if device_error(text) or OUT_OF_MEMORY.search(text):  # no fault of the link
                raise self._error
            nccl.print_warnings()
            self._report.error = " ".join(text.split())[:_LONGEST_ERROR] or repr(self._error)
        return self.wait() if self._report.error else self._report

    def close(self) -> None:
        """On a thread too, since a group that has failed may take long to go."""

        def end() -> None:
            if self._group and self._stream:
                self._group.abort()
            self._group = None

        threading.Thread(target=end, daemon=True).start()

    def _start(self, work: Callable[[], None], timeout: float) -> None:
        def run() -> None:
            try:
                if self._stream:  # each thread has its own current device
                    torch.cuda.set_device(self._device)
                with torch.cuda.stream(self._stream) if self._stream else nullcontext():
                    work()
            except Exception as error:
                self._error = error

        self._timeout, self._deadline = timeout, time.monotonic() + timeout
        self._thread = threading.Thread(target=run, daemon=True)
        self._thread.start()

    def _repeat(
        self, buffer: torch.Tensor, seconds: float, most: int | None = None
    ) -> list[tuple[float, float]]:
        """When each all-reduce began and ended. The buffer carries either rank's wish to stop."""
        times: list[tuple[float, float]] = []
        began = time.perf_counter()
        while not buffer[0].item():
            if len(times) + 1 == most or time.perf_counter() - began >= seconds:
                buffer[0] = 1
            start = time.perf_counter() - began
            self._all_reduce(buffer)
            times.append((start, time.perf_counter() - began))
            self._deadline = time.monotonic() + self._timeout
        buffer[0] = 0
        return times

    def _all_reduce(self, buffer: torch.Tensor) -> None:
        options = dist.AllreduceOptions()
        options.timeout = timedelta(seconds=self._timeout)
        self._group.allreduce([buffer], options).wait()
        if self._stream:
            self._stream.synchronize()


def steady_rate(times: list[tuple[float, float]], seconds: float) -> float:
    """Transfers per second within `INTERVAL`, with those at its edges counted in part."""
    ends = [0.0, *(end for _, end in times)]
    edges = np.multiply(INTERVAL, seconds)
    done = np.interp(edges, ends, range(len(ends)))
    return float((done[1] - done[0]) / (edges[1] - edges[0]))
