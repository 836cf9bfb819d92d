import time
from collections.abc import Callable, Iterator

import torch
import torch.distributed as dist

from trainrate.training import Context, Step
from trainrate.training.devices import synchronize
from trainrate.v1 import interconnect_pb2
from trainrate.v1.result_pb2 import Result
from trainrate_services.workloads._shared.collectives import (
    AllGather,
    AllReduce,
    AllToAll,
    Collective,
    ReduceScatter,
    require_two_devices,
)
from trainrate_services.workloads._shared.pacing import paced_steps

from .spec import Params

COLLECTIVES: dict[str, Callable[[int, Context], Collective]] = {
    "all_reduce": AllReduce,
    "all_gather": AllGather,
    "reduce_scatter": ReduceScatter,
    "all_to_all": AllToAll,
}
# The defaults of nccl-tests, and the seconds within which each must fit.
WARMUP_CALLS, TIMED_CALLS, MOST_SECONDS = 5, 20, 1.0
STEPS_BETWEEN_CHECKS = 64


def train(params: Params, ctx: Context) -> Iterator[Step]:
    require_two_devices("collectives", ctx.world_size)
    sizes = [2**10 * size for size in sorted(set(params.kibibytes))]
    sweep = [measure(name, size, ctx) for name in params.names for size in sizes]
    largest = [COLLECTIVES[name](sizes[-1], ctx) for name in params.names]

    @ctx.finisher
    def check() -> Result:
        for collective in largest:
            collective.check()
        return Result(interconnect=interconnect_pb2.Interconnect(collectives=sweep))

    # The harness adds up the ranks' items.
    bus_bytes_per_rank = sum(collective.bus_bytes for collective in largest) / ctx.world_size
    for step in paced_steps(ctx):
        for collective in largest:
            collective.run()
            if (step + 1) % STEPS_BETWEEN_CHECKS == 0:
                collective.compare()
                dist.all_reduce(collective.worst, dist.ReduceOp.MAX)  # only rank 0 runs finishers
        yield Step(bus_bytes_per_rank)


def measure(name: str, size: int, ctx: Context) -> interconnect_pb2.Collective:
    collective = COLLECTIVES[name](size, ctx)
    first = seconds_per_call(collective, 1, ctx)  # which may have had to connect the ranks
    warm = seconds_per_call(collective, calls_that_fit(WARMUP_CALLS - 1, first), ctx)
    calls = calls_that_fit(TIMED_CALLS, warm)
    seconds = seconds_per_call(collective, calls, ctx)
    collective.check()
    return interconnect_pb2.Collective(
        name=name,
        bytes=collective.size,
        seconds=seconds,
        algbw=collective.size / seconds,
        busbw=collective.bus_bytes / seconds,
        iterations=calls,
    )


def calls_that_fit(most: int, seconds: float) -> int:
    return max(1, min(most, int(MOST_SECONDS / seconds)))


def seconds_per_call(collective: Collective, calls: int, ctx: Context) -> float:
    """The mean over the ranks, which is the same on all of them."""
    nanoseconds = torch.zeros(1, dtype=torch.int64, device=ctx.device)
    dist.all_reduce(nanoseconds)  # a barrier
    synchronize(ctx.devices)
    began = time.perf_counter_ns()
    for _ in range(calls):
        collective.run()
    synchronize(ctx.devices)
    dist.all_reduce(nanoseconds.fill_(time.perf_counter_ns() - began))
    collective.compare()
    return int(nanoseconds) / 1e9 / ctx.world_size / calls
