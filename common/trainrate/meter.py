"""The public API for a training script of your own: trainrate's timer."""

import errno
import os
import socket
import sys
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from wsgiref.simple_server import WSGIServer

from prometheus_client import REGISTRY, Gauge, start_http_server

from trainrate.files.writing import write_atomically
from trainrate.hardware.environment import speed_variables
from trainrate.hardware.telemetry.findings import explain
from trainrate.hardware.telemetry.monitor import Monitor
from trainrate.hooks import facts
from trainrate.results.place import Place, set_place
from trainrate.results.runs import to_json
from trainrate.results.saved import RUN_FILE
from trainrate.results.scripts import describe, run_of
from trainrate.timing.doubts import margin_of
from trainrate.timing.limits import Limits
from trainrate.timing.peers import Peers
from trainrate.timing.timer import Timer
from trainrate.v1.request_pb2 import Options
from trainrate.v1.result_pb2 import PeakMemory, Result, State

__all__ = ["Meter"]


class Meter:
    """Measures a loop that calls `step(items)` after each of its steps.

    The live rate is a gauge in prometheus_client's default registry, and with `port` it is served
    on `host`. Twice a second the meter synchronizes torch's current accelerator, if one is in use.

    If every rank of a process group has a meter of one name, they add up to one rate. The ranks
    must then take equally many steps. With `distributed=False`, each measures its own.
    """

    #: Counts a step's items. It returns True once the rate is known to within `tolerance`, or
    #: after `max_duration` seconds: a benchmark breaks then, and a real training run goes on.
    step: Callable[[float], bool]

    def __init__(
        self,
        workload: str,
        unit: str = "samples",
        *,
        device: str = "",
        port: int | None = None,
        host: str = "127.0.0.1",
        tolerance: float = Limits.tolerance,
        max_duration: float = Limits.max_duration,
        distributed: bool = True,
    ) -> None:
        if not (0 < tolerance < 1 and max_duration > 0):
            raise ValueError("tolerance must lie between 0 and 1, and max_duration above 0.")
        self._workload, self._unit = workload, unit
        self._labels = (workload, socket.gethostname(), device, unit)
        self._server = None if port is None else _serve(port, host, is_shared=distributed)
        self._distributed = distributed
        #: What a saved run holds beside the rate.
        self._setting = Result(options=Options(tolerance=tolerance, max_duration=max_duration))
        self._setting.started.GetCurrentTime()
        self._monitor = Monitor(socket.gethostname())
        weakref.finalize(self, self._monitor.stop)
        self._devices: list[Any] = []
        self._saves, self._closed_at = True, 0.0
        limits = Limits(tolerance=tolerance, max_duration=max_duration)
        self._timer = Timer(limits, synchronize=_synchronize, when_due=self._close_if_due)
        self.step = self._timer.add_step  # itself, since a call around it would double its cost

    def result(self) -> Result:
        """The rate so far with its interval, the windows, the step times, and any warnings."""
        timer = self._timer
        # In a process group that would be a collective, and one rank alone may be asking.
        if timer.has_open_steps and not timer.rate and not timer.merge:
            self._close_window()
        if not timer.windows:
            raise ValueError("The meter has counted no step. Call step(items) after each.")
        result = timer.result()
        result.workload, node, device, result.unit = self._labels
        result.kind = "training"
        own = Place.on(node, device) if device else Place.on(node)
        set_place(result, Place.of(self._setting) if timer.merge else own)
        return result

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Saves a run for `compare`, `report` and `history`. In a process group, rank 0 does."""
        result, path = self.result(), Path(folder).expanduser() / RUN_FILE
        if not self._saves:
            return
        if path.exists():
            raise FileExistsError(f"{path.parent} holds a run. Save in another folder.")
        result.MergeFrom(self._setting)
        set_place(result, Place.of(self._setting))
        result.name, result.state = self._workload, State.STATE_SUCCEEDED
        peaks = facts.peak_memory(sys.modules.get("torch"), self._devices)
        result.peak_memory.CopyFrom(PeakMemory(**peaks))
        self._monitor.summarize_into(result, self._closed_at)
        explain(result, feeds_model=False)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, [to_json(run_of(result)).encode()])

    def close(self) -> None:
        """Withdraw the gauge, which would else stand still for ever, and stop serving it."""
        self._monitor.stop()
        _gauge().remove(*self._labels)
        if self._server:
            self._server.shutdown()
            self._server.server_close()

    def __str__(self) -> str:
        result = self.result()
        margin = margin_of(result.rate)
        interval = "" if margin is None else f" ±{margin:.1%}"
        line = f"{self._workload}: {result.rate.value:,.1f} {self._unit}/s{interval}"
        return "\n".join([line, *result.warnings])

    def _close_if_due(self) -> bool:
        if not self._timer.windows:
            self._begin()
        if not self._timer.has_its_steps:
            return False
        self._close_window()
        return self._timer.progress >= 1

    def _close_window(self) -> None:
        window = self._timer.close_window()
        self._closed_at = time.monotonic()
        _gauge().labels(*self._labels).set(window.items / window.seconds)

    def _begin(self) -> None:
        """At the first step, by which the script has chosen its device and its process group."""
        torch: Any = sys.modules.get("torch")
        own = facts.introduce(torch, [])
        if accelerator := _accelerator_in_use():
            with suppress(RuntimeError, AssertionError):  # no description is worth a training run
                devices = [torch.device(accelerator.type, torch.accelerator.current_device_index())]
                own, self._devices = facts.introduce(torch, devices), devices
        own.software["environment"] = speed_variables(os.environ)  # no secret goes to other nodes
        ranks = [own]
        in_group = self._distributed and facts.is_distributed(torch) and own.world_size > 1
        if in_group and (peers := Peers.find(torch.distributed, self._workload)):
            ranks, self._timer.merge, self._saves = peers.gather(own), peers.merge, own.rank == 0
        describe(self._setting, ranks)
        if self._saves:
            pids = [rank.pid for rank in ranks if rank.node == own.node]
            self._monitor.start(pids, [d for d in self._setting.devices if d.node == own.node])


def _serve(port: int, host: str, *, is_shared: bool) -> WSGIServer | None:
    """Of a node's ranks, the first to come serves the rate of all."""
    try:
        return start_http_server(port, host)[0]
    except OSError as error:
        has_siblings = os.environ.get("LOCAL_WORLD_SIZE", "1") != "1"
        if is_shared and has_siblings and error.errno == errno.EADDRINUSE:
            return None
        raise


@cache
def _gauge() -> Gauge:
    return Gauge(
        "trainrate_throughput_items_per_second",
        "Rate in the latest window",
        ("workload", "node", "device", "unit"),
        registry=REGISTRY,
    )


def _accelerator_in_use() -> Any:
    """Neither imports torch nor starts a device that the script has left alone."""
    torch = sys.modules.get("torch")
    if torch and (accelerator := torch.accelerator.current_accelerator()):
        module = torch.get_device_module(accelerator)
        if getattr(module, "is_initialized", module.is_available)():
            return accelerator
    return None


def _synchronize() -> None:
    if _accelerator_in_use():
        sys.modules["torch"].accelerator.synchronize()
