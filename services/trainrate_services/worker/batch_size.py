"""Finds the largest batch that fits, by trying the job itself for a few steps at a time."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

from trainrate.hardware.cpu import available_memory
from trainrate.hardware.devices import only_cpus
from trainrate.v1.result_pb2 import State
from trainrate_services.worker.deadlines import Deadlines
from trainrate_services.worker.execution import Execution
from trainrate_services.worker.plan import Plan

LARGEST_TRIED = 2**24
# The search ends when the gap between a size that fits and one that does not is this small.
RESOLUTION = 1 / 32
_BRIEFLY = {"duration": 1e-9, "warmup": 0.0}
_MEMORY_FRACTION = 0.9


async def largest_fitting(fits: Callable[[int], Awaitable[bool]], first: int, limit: int) -> int:
    """Double from `first`, then bisect. 0 if nothing fits."""
    low, high = 0, limit + 1
    size = min(first, limit)
    while high - low > max(1, low * RESOLUTION):
        if await fits(size):
            low = size
        else:
            high = size
        size = min(2 * low, limit) if high > limit else (low + high) // 2
    return low


async def find_batch_size(
    plan: Plan, limit: float, deadlines: Deadlines, cancelled: asyncio.Event
) -> int:
    """If no trial works, a size at which the job itself then fails and says why."""
    first = int(plan.jobs[0].params["batch_size"])
    # Host memory is overcommitted, and the OOM killer would pick the largest process.
    memory_limit = int(available_memory() * _MEMORY_FRACTION / len(plan.jobs))
    jobs = [
        replace(
            job,
            limits=_BRIEFLY,
            evaluate=False,
            save_checkpoints=False,
            profile=False,
            full_batches=True,
            memory_limit=memory_limit if only_cpus(job.devices) else None,
        )
        for job in plan.jobs
    ]

    async def fits(size: int) -> bool:
        if cancelled.is_set() or asyncio.get_running_loop().time() > deadlines.of_setup().when:
            return False
        trial = replace(plan, jobs=jobs).with_batch_size(size)
        results = await Execution(trial, deadlines, lambda *_: None).run(cancelled)
        return all(result.state == State.STATE_SUCCEEDED for result in results)

    return await largest_fitting(fits, first, int(min(limit, LARGEST_TRIED))) or 1
