"""The `matmul` probe, through the whole harness, beside a bare `torch.matmul` loop.

Usage: python -m benchmarks.matmul_ratio [--device cuda:0] [--precision bf16] [--size 8192]

The loop takes a turn after each of the harness's windows, with as many products, so that both meet
the same machine. The defaults are the tiny preset on a CPU and the standard one elsewhere.
"""

import argparse
import statistics
import sys
import tempfile
import time

import torch

from trainrate.spec.spec import resolve
from trainrate.training.devices import synchronize, torch_device
from trainrate.training.job import Job
from trainrate.training.measurement import Measurement
from trainrate.v1.result_pb2 import Window
from trainrate_services.workloads import builtin_workload
from trainrate_services.workloads.matmul.spec import Params
from trainrate_services.workloads.matmul.train import ARITHMETIC

TOLERANCE = 0.05
TURN_SECONDS = 0.25


class BareLoop:
    """The harness's link, whose clock stands still during the loop's turns."""

    def __init__(self, params: Params, device: torch.device) -> None:
        dtype, _ = ARITHMETIC[params.precision]
        left, right = torch.randn(2, params.size, params.size, dtype=dtype, device=device)
        self.left, self.right = left, right.T
        self.operations = 2 * params.size**3
        self.seconds = 0.0
        #: The probe's rate and the loop's, in each turn.
        self.rates: list[tuple[float, float]] = []

    def clock(self) -> float:
        return time.perf_counter() - self.seconds

    def report(self, window: Window, progress: float) -> None:
        began = time.perf_counter()
        for _ in range(window.steps):
            torch.matmul(self.left, self.right)
        synchronize([self.left.device])
        seconds = time.perf_counter() - began
        self.seconds += seconds
        if not window.warmup:
            bare = window.steps * self.operations / seconds
            self.rates.append((window.items / window.seconds, bare))

    def wait_for_start(self) -> None: ...

    def announce_measured(self) -> None: ...

    def announce_profiling(self) -> None: ...

    def all_measured(self) -> bool:
        return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", choices=ARITHMETIC)
    parser.add_argument("--size", type=int)
    parser.add_argument("--seconds", type=float, default=10, help="for each side")
    arguments = parser.parse_args()
    workload, device = builtin_workload("matmul"), torch_device(arguments.device)
    preset = "tiny" if device.type == "cpu" else "standard"
    changes = {key: value for key in ("precision", "size") if (value := getattr(arguments, key))}
    params = resolve(workload.spec, preset, changes).params
    loop = BareLoop(params, device)
    job = Job(
        workload=workload.source,
        preset=preset,
        params=changes,
        limits={"duration": arguments.seconds, "sample_duration": TURN_SECONDS},
        devices=[arguments.device],
        files=tempfile.gettempdir(),
    )
    Measurement(workload, job, loop, loop.clock).run(workload.import_train())
    low, ratio, high = statistics.quantiles(ours / bare for ours, bare in loop.rates)
    ours, bare = (statistics.median(side) / 1e9 for side in zip(*loop.rates, strict=True))
    missed = abs(ratio - 1) > TOLERANCE
    print(
        f"{params.size}×{params.size} {params.precision} on {device}: {ours:,.1f} GFLOP/s against "
        f"{bare:,.1f} bare; ratio {ratio:.3f} (quartiles {low:.3f}-{high:.3f})"
        f"{'  MISSED' if missed else ''}"
    )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
