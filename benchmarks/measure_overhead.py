"""What `trainrate measure` adds to a step of 5 ms.

    python -m benchmarks.measure_overhead [PAIRS]

A bare and a measured process run the same script by turns, and time themselves. Its step has a
DataLoader, a small model and an optimizer, and spins for the rest of 5 ms. The hooks' cost lies
outside the spinning. A turn is as long as a window, so it holds the closing of one at least.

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

from trainrate.timing.student import student_95

_SCRIPT = """
import itertools, sys, time, torch
from torch.utils.data import DataLoader, TensorDataset

torch.set_num_threads(1)
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
loader = DataLoader(TensorDataset(torch.randn(4096, 8), torch.randn(4096, 1)), batch_size=8)
batches = (batch for epoch in itertools.count() for batch in loader)
for spin in map(float, sys.stdin):
    began, cpu = time.perf_counter(), time.thread_time()
    for inputs, labels in itertools.islice(batches, 95):
        until = time.thread_time() + spin
        while time.thread_time() < until:
            pass
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), labels).backward()
        optimizer.step()
    print((time.perf_counter() - began) / 95, (time.thread_time() - cpu) / 95, flush=True)
"""
_STEP_SECONDS = 0.005
# A tolerance that is never met, so that the stopping rule keeps being checked.
_MEASURE = ("-m", "trainrate_services.cli", "measure", "--tolerance=1e-9", "--max-duration=1h")


def turn(script: subprocess.Popen[str], spin: float) -> list[float]:
    """The mean wall and CPU seconds of its steps."""
    assert script.stdin
    assert script.stdout
    print(spin, file=script.stdin, flush=True)
    return list(map(float, script.stdout.readline().split()))


def main(pairs: int = 120) -> None:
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
            for prefix in ((), (sys.executable, *_MEASURE))
        )
        spin = _STEP_SECONDS - min(turn(bare, 0)[1] for _ in range(10))
        turn(measured, spin)
        without, with_hooks = [], []
        for _ in range(pairs):
            without.append(turn(bare, spin))
            with_hooks.append(turn(measured, spin))
        measured.communicate()
        if measured.returncode:
            raise RuntimeError("The script was not measured.")
    for index, clock in enumerate(("Wall", "CPU")):
        step = statistics.mean(base[index] for base in without)
        both = zip(without, with_hooks, strict=True)
        added = [(new[index] - base[index]) / step for base, new in both]
        margin = student_95(pairs - 1) * statistics.stdev(added) / math.sqrt(pairs)
        print(f"{clock} time: {statistics.mean(added):+.2%} ± {margin:.2%} of {step * 1e3:.2f} ms")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
