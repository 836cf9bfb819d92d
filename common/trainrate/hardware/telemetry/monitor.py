"""Samples the hardware behind one result: the node's CPUs, and each NVIDIA GPU."""

import asyncio
import time
from collections.abc import Sequence

from trainrate.hardware.nvidia import is_nvidia
from trainrate.hardware.telemetry.gpu import GpuSource
from trainrate.hardware.telemetry.history import Reading, figures
from trainrate.hardware.telemetry.host import HostSource, ProcessTree, host_telemetry
from trainrate.hardware.telemetry.sampler import GAP, INTERVAL, Sampler
from trainrate.v1.result_pb2 import Device, Result
from trainrate.v1.telemetry_pb2 import DeviceTelemetry, Telemetry

_LAST_READING_SECONDS = 2.0
_LIVE_INTERVALS = 3
# With more of the readings missing, the rest say too little about the energy of the whole.
_LARGEST_GAP_FOR_ENERGY = 0.5


class Monitor:
    """No call on it waits for NVML."""

    def __init__(self, node: str, interval: float = INTERVAL) -> None:
        self._node = node
        self._interval = interval
        #: The name of each GPU that is sampled, by its UUID.
        self.device_names: dict[str, str] = {}
        self._cores: set[int] = set()
        self._host: Sampler | None = None
        self._gpus: dict[str, Sampler] = {}
        self._started = 0.0
        self.stopped: float | None = None

    def start(self, pids: Sequence[int], devices: Sequence[Device]) -> None:
        """Only the first call counts, and none after `stop`."""
        if self._host or self.stopped:
            return
        tree = ProcessTree(pids)
        self._started = time.monotonic()
        self._cores = {core for device in devices for core in device.cores}
        self.device_names = {d.uuid: d.name for d in devices if is_nvidia(d.uuid)}
        self._gpus = {
            uuid: Sampler(GpuSource(uuid, tree.pids), self._interval) for uuid in self.device_names
        }
        self._host = Sampler(HostSource(self._cores, tree.cpu_seconds), self._interval)
        for sampler in self._samplers():
            sampler.start()

    def stop(self) -> None:
        """The measured part ends now. Only the first call counts."""
        self.stopped = self.stopped or time.monotonic()
        for sampler in self._samplers():
            sampler.stop()

    async def finish(self) -> None:
        """Stop, and allow a moment for the last readings."""
        self.stop()
        deadline = time.monotonic() + _LAST_READING_SECONDS
        while any(s.is_running for s in self._samplers()) and time.monotonic() < deadline:
            await asyncio.sleep(0.01)

    def latest(self) -> Telemetry:
        """The last few seconds; empty unless it is sampling."""
        now = time.monotonic()
        if self.stopped:
            return Telemetry()
        return self._between(now - _LIVE_INTERVALS * self._interval, now)

    def summarize_into(self, result: Result, end: float | None = None) -> None:
        """Over its measured part; over all that was sampled if it has none.

        That part ended at `end` on `time.monotonic`, or else with `stop`.
        """
        end = end or self.stopped
        if not (self._host and end):
            return
        seconds = result.times.measured or end - self._started
        result.telemetry.CopyFrom(self._between(end - seconds, end))
        for device in result.telemetry.devices:
            if device.HasField("power_watts") and device.gap_ratio <= _LARGEST_GAP_FOR_ENERGY:
                device.energy_joules = device.power_watts * seconds

    def _between(self, start: float, end: float) -> Telemetry:
        if not self._host:
            return Telemetry()
        host = host_telemetry(self._node, len(self._cores), self._host.between(start, end))
        devices = [
            device_telemetry(uuid, gpu.between(start, end)) for uuid, gpu in self._gpus.items()
        ]
        return Telemetry(hosts=[host], devices=devices)

    def _samplers(self) -> list[Sampler]:
        return [self._host, *self._gpus.values()] if self._host else []


def device_telemetry(uuid: str, reading: Reading) -> DeviceTelemetry:
    failed, due = reading.means.get(GAP, (0, 0))
    device = DeviceTelemetry(uuid=uuid, samples=round(due - failed))
    values = figures(reading)
    # The energy counter misses nothing between readings, but may stand still in a short run.
    if metered := values.pop("metered_watts", None):
        values["power_watts"] = metered
    for name, value in values.items():
        if name.startswith("throttled:"):
            device.throttled_ratio[name.removeprefix("throttled:")] = value
        else:
            setattr(device, name, value)
    return device
