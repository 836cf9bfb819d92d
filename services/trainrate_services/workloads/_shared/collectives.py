"""Collectives on float32 buffers whose answers are known, sized as in nccl-tests."""

import math
from abc import ABC, abstractmethod

import torch
import torch.distributed as dist
from torch import Tensor

from trainrate.training import Context, Unsupported, WrongResult

# The numbers start this small and grow by 2^200, which float32 holds with room to spare.
START, DOUBLINGS = 2.0**-100, 200
# A prime, so that a chunk that lands at the wrong offset does not meet the same values there.
PERIOD = 65_521
_EPSILON = torch.finfo(torch.float32).eps
# As in nccl-tests, each rank's chunk is a multiple of 16 bytes.
_ALIGNMENT = 4


def require_two_devices(workload: str, count: int) -> None:
    if count < 2:
        raise Unsupported(
            f"{workload} measures the links between devices, and has only one. Give it two or more "
            "that work together, such as --device cuda:0,cuda:1 or --device cpu:0,cpu:1."
        )


class Numbers:
    """Each rank's input. At any offset the ranks' numbers lie on a line, so their sum is known."""

    def __init__(self, count: int, seed: int, device: torch.device) -> None:
        generator = torch.Generator().manual_seed(seed)
        period = torch.randint(1, 256, (2, PERIOD), generator=generator).float().to(device)
        repeated = period.mul_(START).repeat(1, -(-count // PERIOD))
        self._base, self._slope = repeated[0, :count], repeated[1, :count]

    def of(self, rank: int | Tensor, part: slice = slice(None)) -> Tensor:
        return self._base[part] + rank * self._slope[part]

    def of_all(self, world_size: int, part: slice = slice(None)) -> Tensor:
        """One rank's after the other."""
        ranks = torch.arange(world_size, device=self._base.device)
        return self.of(ranks[:, None], part).flatten()

    def total(self, world_size: int, part: slice = slice(None)) -> Tensor:
        return world_size * self._base[part] + math.comb(world_size, 2) * self._slope[part]


class Collective(ABC):
    """Only `check` waits for the device."""

    #: With its article, for messages.
    title: str
    #: How often the data crosses the links: an all-reduce is a reduce-scatter and an all-gather.
    passes = 1

    def __init__(self, size: int, world_size: int, output: Tensor, expected: Tensor) -> None:
        #: In bytes: the larger of a rank's input and its output.
        self.size = size
        #: The bytes that nccl-tests' bus bandwidth counts for one call.
        self.bus_bytes = size * self.passes * (world_size - 1) / world_size
        #: The largest relative error so far.
        self.worst = torch.zeros((), device=output.device)
        self._world_size = world_size
        self._output, self._expected = output, expected
        self._tolerance = 0.0
        #: Since the last comparison.
        self._calls = 0

    def run(self) -> None:
        self._call()
        self._calls += 1

    def compare(self) -> None:
        """Note the error of the last call. It overwrites the output, so the next must write it."""
        if self._calls:
            extremes = torch.stack(self._output.div_(self._expected).aminmax())
            error = (extremes / self._growth() - 1).abs().max().nan_to_num(math.inf)
            torch.maximum(self.worst, error, out=self.worst)
            self._calls = 0

    def check(self) -> None:
        self.compare()
        if (error := self.worst.item()) > self._tolerance:
            raise WrongResult(
                f"{self.title} on {self._world_size} devices has a relative error of {error:.2g}, "
                f"above the tolerance of {self._tolerance:.2g}. Run it on pairs of them to find "
                "the faulty one."
            )

    @abstractmethod
    def _call(self) -> None: ...

    def _growth(self) -> float:
        """The right output over the expected one."""
        return 1.0


class AllReduce(Collective):
    """In place. Each call reduces the result of the one before, so an error stays and spreads."""

    title, passes = "An all-reduce", 2

    def __init__(self, size: int, ctx: Context) -> None:
        numbers, world_size = Numbers(size // 4, ctx.seed, ctx.device), ctx.world_size
        self._input, total = numbers.of(ctx.rank), numbers.total(world_size).div_(START)
        del numbers
        super().__init__(size, world_size, self._input.clone(), total)
        self._most_calls = int(DOUBLINGS / math.log2(world_size))
        # Each of a sum's additions may round.
        self._tolerance = self._most_calls * world_size * _EPSILON

    def compare(self) -> None:
        super().compare()
        self._output.copy_(self._input)

    def _call(self) -> None:
        if self._calls == self._most_calls:
            self.compare()
        dist.all_reduce(self._output)

    def _growth(self) -> float:
        return START * float(self._world_size) ** (self._calls - 1)


class _OutOfPlace(Collective):
    def __init__(self, input: Tensor, expected: Tensor, world_size: int) -> None:
        size = max(input.nbytes, expected.nbytes)
        super().__init__(size, world_size, torch.zeros_like(expected), expected)
        self._input = input


class AllGather(_OutOfPlace):
    title = "An all-gather"

    def __init__(self, size: int, ctx: Context) -> None:
        numbers = Numbers(_chunk(size, ctx), ctx.seed, ctx.device)
        super().__init__(numbers.of(ctx.rank), numbers.of_all(ctx.world_size), ctx.world_size)

    def _call(self) -> None:
        gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
        gather(self._output, self._input)


class ReduceScatter(_OutOfPlace):
    title = "A reduce-scatter"

    def __init__(self, size: int, ctx: Context) -> None:
        numbers, own = _scattered(size, ctx)
        super().__init__(numbers.of(ctx.rank), numbers.total(ctx.world_size, own), ctx.world_size)
        self._tolerance = ctx.world_size * _EPSILON

    def _call(self) -> None:
        scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor
        scatter(self._output, self._input)


class AllToAll(_OutOfPlace):
    title = "An all-to-all"

    def __init__(self, size: int, ctx: Context) -> None:
        numbers, own = _scattered(size, ctx)
        super().__init__(numbers.of(ctx.rank), numbers.of_all(ctx.world_size, own), ctx.world_size)

    def _call(self) -> None:
        dist.all_to_all_single(self._output, self._input)


def _chunk(size: int, ctx: Context) -> int:
    """How many numbers each rank has of `size` bytes."""
    return max(1, size // 4 // ctx.world_size // _ALIGNMENT) * _ALIGNMENT


def _scattered(size: int, ctx: Context) -> tuple[Numbers, slice]:
    """Inputs with a chunk for each rank, and where this rank's lies."""
    chunk = _chunk(size, ctx)
    own = slice(ctx.rank * chunk, (ctx.rank + 1) * chunk)
    return Numbers(chunk * ctx.world_size, ctx.seed, ctx.device), own
