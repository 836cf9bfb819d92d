"""Each workload beside a plain tutorial-style loop with the same model, batch and mathematics.

Usage: python -m benchmarks.tutorial_ratio [WORKLOAD...]

The two run on one thread in processes of their own, both with the harness's malloc settings, and
take turns, so that both meet the same machine.

A module in tutorials/ gives `TARGET`, the workload's `PRESET` and `PARAMS`, and `steps()`,
which yields each step's items. One that reads files gives `make_data(folder)`, and both read those.
"""

import argparse
import importlib
import multiprocessing
import os
import pkgutil
import statistics
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from unittest import mock

from benchmarks import tutorials
from trainrate.hardware.environment import CHILD_ENVIRONMENT
from trainrate.training.job import Job
from trainrate.v1.result_pb2 import Window
from trainrate_services.workloads import builtin_workload

# Short turns, so that a change in the machine's speed meets both sides. A turn is whole steps.
TURN_SECONDS = 0.25
FEWEST_TURNS = 5


class TurnLink:
    """Makes each of the harness's windows one turn."""

    def __init__(self, pipe: Connection) -> None:
        self.pipe = pipe
        self.waited = 0.0

    def clock(self) -> float:
        return time.perf_counter() - self.waited

    def report(self, window: Window, progress: float) -> None:
        began = time.perf_counter()
        self.pipe.send(window.items / window.seconds)
        if not self.pipe.recv():
            sys.exit()
        self.waited += time.perf_counter() - began

    def wait_for_start(self) -> None: ...

    def announce_measured(self) -> None: ...

    def announce_profiling(self) -> None: ...

    def all_measured(self) -> bool:
        return True


def tutorial_module(name: str) -> ModuleType:
    return importlib.import_module(f"{tutorials.__name__}.{name}")


def run_workload(name: str, data: Path | None, pipe: Connection) -> None:
    from trainrate.training.measurement import Measurement

    tutorial, workload, link = tutorial_module(name), builtin_workload(name), TurnLink(pipe)
    job = Job(
        workload=workload.source,
        preset=tutorial.PRESET,
        params=tutorial.PARAMS,
        limits={"sample_duration": TURN_SECONDS, "warmup": 0, "duration": 1e9},
        devices=["cpu"],
        files=tempfile.gettempdir(),
        data=str(data) if data else None,
    )
    Measurement(workload, job, link, link.clock, proof_steps=0).run(workload.import_train())


def run_tutorial(name: str, data: Path | None, pipe: Connection) -> None:
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    tutorial = tutorial_module(name)
    items, began = 0, time.perf_counter()
    for count in tutorial.steps(data) if data else tutorial.steps():
        items += count
        if (elapsed := time.perf_counter() - began) >= TURN_SECONDS:
            pipe.send(items / elapsed)
            if not pipe.recv():
                return
            items, began = 0, time.perf_counter()


def compare(name: str, data: Path | None, options: argparse.Namespace) -> list[tuple[float, float]]:
    """The rate of the workload and of the tutorial in each turn, after two that warm up."""
    context = multiprocessing.get_context("spawn")
    pipes, processes = [], []
    for target in (run_workload, run_tutorial):
        ours, theirs = context.Pipe()
        processes.append(context.Process(target=target, args=(name, data, theirs)))
        with mock.patch.dict(os.environ, CHILD_ENVIRONMENT):
            processes[-1].start()
        theirs.close()
        ours.recv()
        pipes.append(ours)

    def take_turn(pipe: Connection) -> float:
        pipe.send(True)
        return float(pipe.recv())

    take_turn(pipes[0]), take_turn(pipes[1])
    rates: list[tuple[float, float]] = []
    deadline = time.perf_counter() + options.seconds
    while len(rates) < FEWEST_TURNS or time.perf_counter() < deadline:
        rates.append((take_turn(pipes[0]), take_turn(pipes[1])))
    for pipe, process in zip(pipes, processes, strict=True):
        pipe.send(False)
        process.join()
    return rates


def main() -> int:
    names = [module.name for module in pkgutil.iter_modules(tutorials.__path__)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=names)
    parser.add_argument("--seconds", type=float, default=20, help="for each workload")
    arguments = parser.parse_args()
    print(
        f"{'workload':<12}{'ours/s':>12}{'tutorial/s':>12}{'ratio':>7}{'quartiles':>13}{'target':>8}"
    )
    missed = False
    for name in arguments.workloads:
        tutorial = tutorial_module(name)
        with tempfile.TemporaryDirectory() as folder:
            data = tutorial.make_data(Path(folder)) if hasattr(tutorial, "make_data") else None
            rates = compare(name, data, arguments)
        ratios = [ours / theirs for ours, theirs in rates]
        low, ratio, high = statistics.quantiles(ratios, method="inclusive")
        ours, theirs = (statistics.median(side) for side in zip(*rates, strict=True))
        missed |= ratio < tutorial.TARGET
        print(
            f"{name:<12}{ours:>12,.1f}{theirs:>12,.1f}{ratio:>7.2f}"
            f"{f'{low:.2f}-{high:.2f}':>13}{tutorial.TARGET:>8}"
            f"{'' if ratio >= tutorial.TARGET else '  MISSED'}",
            flush=True,
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
