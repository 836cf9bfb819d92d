"""The collectives that training uses, over a sweep of sizes: all-reduce (DDP), all-gather and
reduce-scatter (FSDP2, tensor parallelism) and all-to-all (mixtures of experts). They run on float32
buffers through NCCL, XCCL or, on CPUs, gloo. It needs two devices or more, on one node or several.

The sweep comes first, counts as set-up, and fills the table `interconnect.collectives`. It follows
nccl-tests: 5 calls to warm up and 20 timed ones, with the time averaged over the ranks; fewer where
they would take over a second. A size is the larger of a rank's input and output, rounded to 16
bytes for each rank. `algbw` is the size over the time. For a world size of n, `busbw` is that ×
2(n - 1)/n for all-reduce, which is in place, and × (n - 1)/n for the others, which are not. The
calls go through torch.distributed, so the time of small sizes includes its overhead.

Then a step is one call of each collective at the largest size, and the rate is their bus bandwidth
together. Every rank compares its output with the known answer at each size of the sweep, and after
every 64 steps; rank 0 also at the end. A wrong number fails the run as `wrong_result`.
"""

from dataclasses import dataclass

from trainrate.errors import unknown_name
from trainrate.spec import Spec, param

NAMES = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")


@dataclass(frozen=True, kw_only=True)
class Params:
    collectives: str = param(",".join(NAMES), "Which to measure, with commas between them")
    kibibytes: tuple[int, ...] = param(
        tuple(2 * 4**power for power in range(10)), "The sizes of the sweep", min=1
    )

    def __post_init__(self) -> None:
        for name in self.names:
            if name not in NAMES:
                raise unknown_name("collective", name, NAMES)

    @property
    def names(self) -> list[str]:
        spelled = self.collectives.lower().replace("-", "_").split(",")
        return list(dict.fromkeys(map(str.strip, spelled)))


SPEC = Spec(
    Params,
    summary="Probe: all-reduce, all-gather, reduce-scatter and all-to-all at many sizes, checked",
    unit="bytes",
    presets={"tiny": Params(kibibytes=(4, 64, 1024, 4096))},
    kind="bandwidth_probe",
    data=None,
    training=None,
    learns=None,
    placement="together",
)
