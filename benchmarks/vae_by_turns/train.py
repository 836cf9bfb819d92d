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
    while True:
        began = time.perf_counter()
        yield from itertools.islice(steps, STEPS_A_TURN)
        os.kill(worker, signal.SIGSTOP)  # its telemetry and scrapes fall on the harness's turns
        between = time.perf_counter()
        for _ in itertools.islice(steps, STEPS_A_TURN):
            pass
        turns.append((between - began, time.perf_counter() - between))
        os.kill(worker, signal.SIGCONT)
