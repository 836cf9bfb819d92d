"""Copies between every ordered pair of a node's devices, one pair at a time, as in the CUDA
samples' `p2pBandwidthLatencyTest`. One process drives them all, and it needs two or more. On CPU
sets every copy lies within the host's memory, and no verdict rests on its speed. Without NVSwitch
CUDA allows a GPU 8 peers, so among 10 or more each is paired with the 4 before and after it.

A step passes one buffer along every pair in turn and back to the first device, so the rate is the
pairs' harmonic mean, and an error in any copy stays. Each pair is then measured alone for the table
`interconnect.peer_copies`: the best of 3 measurements of 10 ms or more, and of 6 if it is 5% behind
the fastest path of its kind. The table also has each pair's path: peer access, and from NVML its
NVLinks and its nearest common ancestor on PCIe. [The verdict](fabric.md#within-a-node) names a slow
pair, or the GPU whose paths are slow.

Every pair's copy is compared with the original, and so is the buffer that went round. Any
difference fails the run as `wrong_result`.
"""

from dataclasses import dataclass

from trainrate.spec import Spec, param


@dataclass(frozen=True, kw_only=True)
class Params:
    mebibytes: int = param(256, "Size of a copy", min=1)


SPEC = Spec(
    Params,
    summary="Probe: copies between every pair of a node's devices, checked",
    unit="bytes",
    presets={"tiny": Params(mebibytes=16)},
    kind="bandwidth_probe",
    data=None,
    training=None,
    learns=None,
    placement="per_node",
    one_process=lambda _: True,
)
