"""How light and how quick the tool itself is: an idle server, the help, and the quick suite.

Usage: python -m benchmarks.footprint

Each figure stands beside a floor from the same run, so that a slow machine shows as such.
"""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import grpc
import psutil

from benchmarks.servers import PATIENCE, TRAINRATE, serve
from trainrate.hardware.cpu import allowed_cores
from trainrate.v1.workload_pb2 import DescribeRequest, Team, WorkloadServiceRunRequest
from trainrate.v1.workload_pb2_grpc import WorkloadServiceStub

TAB = ("_TRAINRATE_COMPLETE=bash_complete", "COMP_WORDS=trainrate run gpt --", "COMP_CWORD=3")


def seconds_for(*command: str, repeats: int = 9) -> float:
    def once() -> float:
        began = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(repeats))


def megabytes(pid: int) -> float:
    """With all of its descendants."""
    process = psutil.Process(pid)
    family = [process, *process.children(recursive=True)]
    return float(sum(member.memory_info().rss for member in family)) / 1e6


def bare_grpc_megabytes() -> float:
    program = "import grpc; print(flush=True); input()"
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=pipe, stdout=pipe, text=True
    ) as bare:
        assert bare.stdout
        bare.stdout.readline()
        size = megabytes(bare.pid)
        bare.communicate("\n")
    return size


def idle_megabytes(service: str, state: str) -> float:
    """After a job of each of its workloads, since that is how a server spends most of its life."""
    with (
        serve(service, Path(state)) as server,
        grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        worker = WorkloadServiceStub(channel)
        for workload in worker.Describe(DescribeRequest()).workloads:
            request = WorkloadServiceRunRequest(workload=workload)
            request.options.duration, request.options.sample_duration = 1, 0.01
            placement = worker.Describe(DescribeRequest(workload=workload)).workload.placement
            if placement == "pairs":  # it needs a coordinator, and another node
                continue
            if placement in ("together", "per_node"):
                request.MergeFrom(
                    WorkloadServiceRunRequest(devices=["cpu:0", "cpu:1"], team=Team())
                )
            *_, last = worker.Run(request)
            assert last.event.finished.succeeded, f"the job of {workload} failed"
        # The fork server leaves after a while. One that stays is counted.
        psutil.wait_procs(psutil.Process(server.process.pid).children(), PATIENCE)
        return megabytes(server.process.pid)


def quick_suite_seconds(out: str) -> tuple[float, float]:
    """Until the first rate is printed, and until the end."""
    began = time.perf_counter()
    command = [*TRAINRATE, "run", "--suite=quick", f"--out={out}"]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as run:
        assert run.stderr
        rates = [
            time.perf_counter() - began for line in run.stderr if re.search(r"\d [a-z ]+/s", line)
        ]
    assert run.returncode == 0, "the quick suite failed"
    return rates[0], time.perf_counter() - began


def main() -> int:
    python = ("python -c pass", seconds_for(sys.executable, "-c", "pass"))
    torch = ("import torch", seconds_for(sys.executable, "-c", "import torch", repeats=3))
    grpc_alone = ("import grpc", bare_grpc_megabytes())
    with tempfile.TemporaryDirectory() as folder:
        first_rate, whole_suite = quick_suite_seconds(folder)
        rows = [
            ("idle worker", idle_megabytes("vae", folder), "MB", 60, grpc_alone),
            ("idle serve node", idle_megabytes("node", folder), "MB", 60, grpc_alone),
            ("trainrate --help", seconds_for(*TRAINRATE, "--help"), "s", 0.5, python),
            ("trainrate list", seconds_for(*TRAINRATE, "list"), "s", 0.5, python),
            ("a Tab", seconds_for("env", *TAB, *TRAINRATE), "s", 0.5, python),
            ("quick suite: first rate", first_rate, "s", 10, torch),
            ("quick suite: all", whole_suite, "s", 60, torch),
        ]
    print(f"On {len(allowed_cores())} cores")
    for name, value, unit, target, (floor_name, floor) in rows:
        print(
            f"{name:<24}{value:>6.2f} {unit:<3} target {target:<4g}"
            f"{value / floor:>6.1f} × {floor_name} ({floor:.3g} {unit})"
            f"{'' if value <= target else '  MISSED'}"
        )
    return int(any(value > target for _, value, _, target, _ in rows))


if __name__ == "__main__":
    sys.exit(main())
