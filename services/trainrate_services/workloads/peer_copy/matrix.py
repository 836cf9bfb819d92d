"""Measures and checks each ordered pair of devices alone."""

import math
import time
from collections.abc import Sequence

import torch
from torch import Tensor

from trainrate.results.peer_paths import path_name
from trainrate.training import WrongResult
from trainrate.training.devices import synchronize
from trainrate.v1.interconnect_pb2 import PeerCopy

from .paths import Paths

# A pair's measurements lie a round apart, so that one disturbance cannot spoil them all.
ROUNDS = 3
# A pair that is so far behind the fastest path of its kind gets as many rounds again.
SUSPECT = 0.95
# Long enough for a launch and a synchronization not to count.
LEAST_SECONDS = 0.01


def measure_pairs(originals: Sequence[Tensor], paths: Paths) -> list[PeerCopy]:
    """Each device has the same bytes in `originals`."""
    buffers = [torch.empty_like(original) for original in originals]
    copies = [PeerCopy(source=s, target=t, path=path) for (s, t), path in sorted(paths.items())]

    def take_rounds(chosen: list[PeerCopy]) -> None:
        for copy in chosen * ROUNDS:
            source, target = originals[copy.source], buffers[copy.target]
            torch.bitwise_not(originals[copy.target], out=target)  # every bit must change
            expected = copy.bandwidth or bandwidth(source, target, 1)
            calls = math.ceil(LEAST_SECONDS * expected / source.nbytes)
            copy.bandwidth = max(copy.bandwidth, bandwidth(source, target, calls))
            copy.measurements += 1
            check(target, originals[copy.target], f"from {source.device} to {target.device}")

    take_rounds(copies)
    by_speed = sorted(copies, key=lambda copy: copy.bandwidth)
    fastest = {path_name(copy.path): copy.bandwidth for copy in by_speed}
    take_rounds([c for c in copies if c.bandwidth < SUSPECT * fastest[path_name(c.path)]])
    return copies


def bandwidth(source: Tensor, target: Tensor, calls: int) -> float:
    devices = [source.device, target.device]
    synchronize(devices)
    began = time.perf_counter()
    for _ in range(calls):
        target.copy_(source, non_blocking=True)
    synchronize(devices)
    return calls * source.nbytes / (time.perf_counter() - began)


def check(copied: Tensor, original: Tensor, way: str) -> None:
    if not torch.equal(copied, original):
        raise WrongResult(
            f"{int((copied != original).sum()):,} of {original.nbytes:,} bytes changed in a copy "
            f"{way}. Take the node out of use, and test the devices' memory and their links. "
            "On PCIe, an IOMMU or ACS can also break peer copies."
        )
