import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np
import torch

from trainrate.training import Context, Step
from trainrate.training.devices import synchronize
from trainrate.v1.interconnect_pb2 import Interconnect
from trainrate.v1.result_pb2 import Result
from trainrate_services.workloads._shared.collectives import require_two_devices
from trainrate_services.workloads._shared.pacing import paced_steps

from .matrix import check, measure_pairs
from .paths import Paths, find_paths
from .spec import Params

# Without NVSwitch, CUDA gives a GPU access to this many others at most.
MOST_PEERS = 8


def train(params: Params, ctx: Context) -> Iterator[Step]:
    require_two_devices("peer_copy", len(ctx.devices))
    if ctx.device.type == "cpu":
        ctx.warn("CPU sets have no links between them, so these are copies within one memory.")
    size = params.mebibytes * 2**20
    numbers = torch.from_numpy(np.random.default_rng(ctx.seed).integers(256, size=size, dtype="B"))
    originals = [numbers.to(device, copy=True) for device in ctx.devices]
    buffers = [originals[0].clone(), *map(torch.zeros_like, originals[1:])]
    paths = find_paths(ctx.devices)
    pairs = list(itertools.pairwise(circuit(len(buffers), reach(paths, ctx))))

    @ctx.finisher
    def measure() -> Result:
        synchronize(ctx.devices)
        # This comes first, as it can name the pair that spoils its copies.
        copies = measure_pairs(originals, {pair: paths[pair] for pair in pairs})
        check(buffers[0], originals[0], f"among {len(buffers)} devices")
        return Result(interconnect=Interconnect(peer_copies=copies))

    for _ in paced_steps(ctx):
        # A copy waits for both its devices, and so for the one before it, with no host sync.
        for source, target in pairs:
            buffers[target].copy_(buffers[source], non_blocking=True)
        yield Step(len(pairs) * size)


def reach(paths: Paths, ctx: Context) -> int:
    """How far apart in their order two devices may be."""
    peers = Counter(a for (a, _), path in paths.items() if path.peer_access and not path.nvswitch)
    if torch.version.hip or max(peers.values(), default=0) <= MOST_PEERS:
        return len(ctx.devices)
    ctx.warn(f"CUDA allows a GPU {MOST_PEERS} peers, so each is measured only with its nearest.")
    return MOST_PEERS // 2


def circuit(count: int, reach: int) -> list[int]:
    """An Eulerian circuit: from device 0 and back, along each ordered pair within reach once."""
    stops = []
    for device in range(count):
        stops.append(device)
        for other in range(device + 2, min(count, device + reach + 1)):
            stops += [other, device]
    return [*stops, *reversed(range(count - 1))]
