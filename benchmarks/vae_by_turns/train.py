import itertools
import os
import signal
import statistics
import time
from collections.abc import Iterator

from trainrate.training import Context, Step
from trainrate_services.workloads.vae import train as vae
from trainrate_services.workloads.vae.spec import Params

# Short turns, so that a change in the machine's speed meets both sides.
STEPS_A_TURN = 10
SETTLING_SECONDS = 0.005
STRETCHES = 20


def train(params: Params, ctx: Context) -> Iterator[Step]:
    steps = vae.train(params, ctx)
    yield from itertools.islice(steps, 50)
    turns: list[tuple[float, float]] = []

    @ctx.evaluator
    def evaluate() -> dict[str, float]:
        size = len(turns) // STRETCHES
        stretches = [turns[size * n : size * (n + 1)] for n in range(STRETCHES)]
        costs = [sum(t[0] for t in part) / sum(t[1] for t in part) - 1 for part in stretches]
        margin = 2.09 * statistics.stdev(costs) / STRETCHES**0.5
        return {"cost": statistics.fmean(costs), "margin": margin}

    worker = os.getppid()

    def signal_worker(number: int) -> float:
        """Its threads all wake on a signal, which is no cost of the harness."""
        os.kill(worker, number)
        time.sleep(SETTLING_SECONDS)
        return time.perf_counter()

    while True:
        began = signal_worker(signal.SIGCONT)
        yield from itertools.islice(steps, STEPS_A_TURN)
        harnessed = time.perf_counter() - began
        began = signal_worker(signal.SIGSTOP)  # no telemetry or scrape falls on the bare turn
        for _ in itertools.islice(steps, STEPS_A_TURN):
            pass
        turns.append((harnessed, time.perf_counter() - began))
