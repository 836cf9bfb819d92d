"""The `checkpoint` probe, through the whole harness, beside fio on the same disk.

Usage: python -m benchmarks.checkpoint_ratio [--folder DIR] [--device cuda:0] [--mebibytes 1024]
           [--threads 4] [--serialization torch_save]

fio takes a turn after each of the probe's steps, with the same pattern: as many new files and
threads, buffered sequential writes of a tensor's size, an fsync at the end of each file, and reads
of the same size from an emptied page cache. Each ratio is the median over the turns. Much
smaller sizes are unfair to fio, whose time includes starting its threads and touching its buffers.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from trainrate.spec.spec import resolve
from trainrate.training.job import Job
from trainrate.training.measurement import Measurement
from trainrate.v1.result_pb2 import Window
from trainrate_services.workloads import builtin_workload
from trainrate_services.workloads.checkpoint.spec import Params
from trainrate_services.workloads.checkpoint.state import TENSOR_MEBIBYTES

TOLERANCE = 0.15
PHASES = {"save": "write", "load": "read"}


class Fio:
    """The harness's link, whose clock stands still during fio's turns."""

    def __init__(self, params: Params) -> None:
        self.params = params
        self.seconds = 0.0
        #: For each phase, the probe's rate and fio's in each turn.
        self.rates: dict[str, list[tuple[float, float]]] = {phase: [] for phase in PHASES}

    def clock(self) -> float:
        return time.perf_counter() - self.seconds

    def report(self, window: Window, progress: float) -> None:
        began = time.perf_counter()
        with tempfile.TemporaryDirectory(dir=self.params.folder) as folder:
            for phase, direction in PHASES.items():
                theirs = self.bytes_per_second(direction, Path(folder))
                ours = self.params.mebibytes * 2**20 / window.metrics[f"{phase}_seconds"]
                if not window.warmup:
                    self.rates[phase].append((ours, theirs))
        self.seconds += time.perf_counter() - began

    def bytes_per_second(self, direction: str, folder: Path) -> float:
        threads = self.params.threads
        options = [
            *(f"--rw={direction}", "--ioengine=psync", f"--bs={TENSOR_MEBIBYTES}M", "--thread"),
            *(f"--size={self.params.mebibytes // threads}M", "--end_fsync=1", "--fallocate=none"),
            *("--fadvise_hint=0", "--invalidate=0", "--group_reporting", "--output-format=json"),
        ]
        for file in range(threads):
            options += [f"--name=job{file}", f"--filename={file}"]
            if direction == "read":  # as in the probe: just before, and untimed
                options.append(f"--exec_prerun=dd if={file} iflag=nocache count=0")
        output = subprocess.check_output(["fio", *options], cwd=folder, text=True)
        (job,) = json.loads(output[output.index("{") :])["jobs"]
        return float(job[direction]["bw_bytes"])

    def wait_for_start(self) -> None: ...

    def announce_measured(self) -> None: ...

    def announce_profiling(self) -> None: ...

    def all_measured(self) -> bool:
        return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--folder", default=tempfile.gettempdir())
    parser.add_argument("--mebibytes", type=int, default=Params.mebibytes)
    parser.add_argument("--threads", type=int, default=Params.threads)
    parser.add_argument("--serialization", default=Params.serialization)
    parser.add_argument("--seconds", type=float, default=60, help="of the probe's steps")
    changes = vars(parser.parse_args())
    device, seconds = changes.pop("device"), changes.pop("seconds")
    workload = builtin_workload("checkpoint")
    params = resolve(workload.spec, "standard", changes).params
    if not shutil.which("fio"):
        parser.error("fio is not installed. Run: apt-get install fio")
    if params.mebibytes % (params.threads * TENSOR_MEBIBYTES):
        parser.error(f"--mebibytes must be a multiple of --threads times {TENSOR_MEBIBYTES}.")
    fio = Fio(params)
    job = Job(
        workload=workload.source,
        preset="standard",
        params=changes,
        limits={"min_duration": seconds, "max_duration": seconds, "sample_duration": 0},
        devices=[device],
        files=tempfile.gettempdir(),
    )
    Measurement(workload, job, fio, fio.clock, proof_steps=0).run(workload.import_train())
    print(f"{params.mebibytes:,} MiB from {device}, {params.threads} files, {params.serialization}")
    missed = [show(phase, turns) for phase, turns in fio.rates.items()]
    return int(any(missed))


def show(phase: str, turns: list[tuple[float, float]]) -> bool:
    """Whether it missed the target."""
    if len(turns) < 2:
        sys.exit("There were too few turns. Raise --seconds.")
    low, ratio, high = statistics.quantiles(ours / theirs for ours, theirs in turns)
    ours, theirs = (statistics.median(side) / 1e9 for side in zip(*turns, strict=True))
    missed = abs(ratio - 1) > TOLERANCE
    print(
        f"{phase}: {ours:.2f} GB/s against fio's {theirs:.2f}; ratio {ratio:.2f} (quartiles "
        f"{low:.2f}-{high:.2f}, {len(turns)} turns){'  MISSED' if missed else ''}"
    )
    return missed


if __name__ == "__main__":
    sys.exit(main())
