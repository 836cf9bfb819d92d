"""What `trainrate measure` adds to a step of 5 ms.

    python -m benchmarks.measure_overhead [PAIRS]

A bare and a measured process run the same script by turns on one core, and time themselves. Its
step has a DataLoader, a small model and an optimizer, and spins for the rest of 5 ms. The hooks'
cost lies outside the spinning. Even two bare processes may differ in speed, so the interval
is over fresh pairs of them.

Wall time is the figure, and needs a quiet machine. CPU time holds on a busy one too, but is the
script's alone: it leaves out the command's, and any wait for that.
"""

import math
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainrate.timing.student import student_95

_SCRIPT = """
import itertools, os, sys, time, torch
from torch.utils.data import DataLoader, TensorDataset

os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
torch.set_num_threads(1)
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
loader = DataLoader(TensorDataset(torch.randn(4096, 8), torch.randn(4096, 1)), batch_size=8)
batches = (batch for epoch in itertools.count() for batch in loader)
for spin in map(float, sys.stdin):
    began, cpu = time.perf_counter(), time.thread_time()
    for inputs, labels in itertools.islice(batches, 20):
        until = time.thread_time() + spin
        while time.thread_time() < until:
            pass
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), labels).backward()
        optimizer.step()
    print((time.perf_counter() - began) / 20, (time.thread_time() - cpu) / 20, flush=True)
"""
_STEP_SECONDS, _TARGET = 0.005, 0.01
_WARMUP_TURNS, _TURNS = 10, 60
_MEASURE = (
    *(sys.executable, "-m", "trainrate_services.cli", "measure", "--max-duration=1h"),
    "--tolerance=1e-9",  # never met, so that the stopping rule keeps being checked
    "--sample-duration=1",  # it runs half the time, so this holds the steps of the default 0.5 s
)


def turn(script: subprocess.Popen[str], spin: float) -> list[float]:
    """The mean wall and CPU seconds of its steps."""
    assert script.stdin
    assert script.stdout
    print(spin, file=script.stdin, flush=True)
    return list(map(float, script.stdout.readline().split()))


def pair() -> NDArray[np.float64]:
    """The mean wall and CPU seconds of a step, in a bare process and in a measured one."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        Path(folder, "train.py").write_text(_SCRIPT)
        bare, measured = (
            stack.enter_context(
                subprocess.Popen(
                    [*prefix, sys.executable, "train.py"],
                    cwd=folder,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    text=True,
                )
            )
            for prefix in ((), _MEASURE)
        )
        spin = _STEP_SECONDS
        for _ in range(_WARMUP_TURNS):
            turn(measured, spin)
            spin += (_STEP_SECONDS - turn(bare, spin)[1]) / 2
        turns = [[turn(bare, spin), turn(measured, spin)] for _ in range(_TURNS)]
        measured.communicate()
        if measured.returncode:
            raise RuntimeError("The script was not measured.")
    return np.asarray(np.mean(turns, axis=0))


def main(pairs: int = 12) -> int:
    bare, measured = np.stack([pair() for _ in range(pairs)], axis=-1)
    shares = measured / bare - 1
    for clock, steps, added in zip(("Wall", "CPU"), bare, shares, strict=True):
        margin = student_95(pairs - 1) * statistics.stdev(added) / math.sqrt(pairs)
        print(f"{clock} time: {added.mean():+.2%} ± {margin:.2%} of {steps.mean() * 1e3:.2f} ms")
    return int(shares[0].mean() >= _TARGET)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
