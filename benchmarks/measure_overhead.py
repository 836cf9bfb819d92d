"""What `trainrate measure` adds to a step of 5 ms.

    python -m benchmarks.measure_overhead [PAIRS]

The same script runs bare and measured by turns, and times itself. Its step has a DataLoader, a
small model and an optimizer, and spins for the rest of 5 ms. Spinning for a set time keeps the
machine's noise out of most of the step, and hides none of the hooks' cost, which lies outside it.
"""

import math
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from trainrate.timing.student import student_95

_SCRIPT = """
import sys, time, torch
from torch.utils.data import DataLoader, TensorDataset

torch.set_num_threads(1)
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
loader = DataLoader(TensorDataset(torch.randn(4096, 8), torch.randn(4096, 1)), batch_size=8)
spin, steps, ends = float(sys.argv[1]), int(sys.argv[2]), []
while len(ends) < steps:
    for inputs, labels in loader:
        until = time.perf_counter() + spin
        while time.perf_counter() < until:
            pass
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), labels).backward()
        optimizer.step()
        ends.append(time.perf_counter())
timed = ends[len(ends) // 4 :]
print((timed[-1] - timed[0]) / (len(timed) - 1))
"""
_STEP_SECONDS, _STEPS = 0.005, 1024


def step_seconds(spin: float, *, measured: bool) -> float:
    """The mean, with the closing of windows. The script ends by itself, under the default rule."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "train.py")
        script.write_text(_SCRIPT)
        command = [sys.executable, str(script), str(spin), str(_STEPS)]
        if measured:
            measure = ["-m", "trainrate_services.cli", "measure", "--out", f"{folder}/run", "--"]
            command = [sys.executable, *measure, *command]
        return float(subprocess.check_output(command, stderr=subprocess.DEVNULL).split()[0])


def main(pairs: int = 8) -> None:
    rough = _STEP_SECONDS - 0.0005
    spin = rough + _STEP_SECONDS - step_seconds(rough, measured=False)
    logs = []
    for pair in range(pairs):
        order = (False, True) if pair % 2 else (True, False)
        seconds = {measured: step_seconds(max(0, spin), measured=measured) for measured in order}
        logs.append(math.log(seconds[True] / seconds[False]))
        print(f"bare {seconds[False] * 1e3:.3f} ms, measured {seconds[True] * 1e3:.3f} ms")
    margin = student_95(pairs - 1) * statistics.stdev(logs) / math.sqrt(pairs)
    print(f"Measuring adds {math.expm1(statistics.mean(logs)):+.2%} ± {margin:.2%}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
