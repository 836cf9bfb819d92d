"""The time that replay adds to each job of the `acceptance` suite, as a share of that job.

Usage: python -m benchmarks.replay [--device NAME] [ENTRY...]

Each job runs in a fresh process with the suite's own limits. Replay comes last in it, so its time
and the job's are read in the same run. On a CPU the workloads have their tiny presets.
"""

import argparse
import importlib
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest import mock

from trainrate.results.runs import struct_values
from trainrate.training.job import Job
from trainrate.v1.request_pb2 import Options
from trainrate.v1.result_pb2 import Window
from trainrate_services.suites import builtin_suite
from trainrate_services.worker.options import resolve_options, timer_limits
from trainrate_services.worker.preload import packages_to_preload
from trainrate_services.workloads import builtin_workload

TARGET = 0.02


class Alone:
    def report(self, window: Window, progress: float) -> None: ...

    def wait_for_start(self) -> None: ...

    def announce_measured(self) -> None: ...

    def announce_profiling(self) -> None: ...

    def all_measured(self) -> bool:
        return True


def run(name: str, job: Job) -> tuple[int, float, float]:
    """The steps replayed, their seconds, and those of the job without them."""
    for package in packages_to_preload(job.workload):  # as the fork server has, before the job
        importlib.import_module(package)
    began = time.perf_counter()
    from trainrate.training.measurement import Measurement
    from trainrate.training.replay import Replay

    briefly, seconds = Replay.briefly, []

    def timed(*arguments: Any) -> None:
        start = time.perf_counter()
        briefly(*arguments)
        seconds.append(time.perf_counter() - start)

    workload = builtin_workload(name)
    measurement = Measurement(workload, job, Alone(), began=began)
    with mock.patch.object(Replay, "briefly", timed):
        measurement.run(workload.import_train())
    whole = time.perf_counter() - began
    return measurement.result.proof.replayed_steps, seconds[0], whole - seconds[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entries", nargs="*")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    suite, on_cpu = builtin_suite("acceptance"), arguments.device.startswith("cpu")
    added = total = 0.0
    for entry in suite.workloads:
        name = entry.name or entry.workload
        if entry.min_devices > 1 or name not in (arguments.entries or [name]):
            continue
        options = Options()
        options.MergeFrom(suite.options)
        options.MergeFrom(entry.options)
        job = Job(
            workload=builtin_workload(entry.workload).source,
            preset="tiny" if on_cpu else entry.gpu_preset or "standard",
            params=struct_values(entry.params)
            | ({} if on_cpu else struct_values(entry.gpu_params)),
            limits=timer_limits(resolve_options(options)),
            devices=[arguments.device],
            files=tempfile.gettempdir(),
            replay=True,
        )
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            steps, seconds, rest = process.submit(run, entry.workload, job).result()
        added, total = added + seconds, total + rest
        print(
            f"{name:20} {steps} steps in {seconds:.2f} s after {rest:4.1f} s: {seconds / rest:.2%}"
        )
    if not total:
        parser.error("No entry of acceptance that runs on one device has such a name.")
    missed = added / total >= TARGET
    print(f"In all {added / total:.2%} (target {TARGET:.0%}){'  MISSED' if missed else ''}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
