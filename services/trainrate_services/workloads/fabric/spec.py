"""The network between nodes: pairs of NICs run a two-rank all-reduce, in rounds that the
coordinator chooses until each NIC and uplink is cleared or named. [The fabric test](fabric.md) has
the method. It needs two nodes or more.

On GPUs it uses NCCL, and each GPU goes through the NIC that is nearest on the PCIe tree. On CPUs it
uses gloo. The rate is the bandwidth of one pair of healthy NICs, one way.
"""

from dataclasses import dataclass
from pathlib import Path

from trainrate.errors import Unsupported
from trainrate.spec import Launch, Spec, param

from .nics import check_interfaces


@dataclass(frozen=True, kw_only=True)
class Params:
    interfaces: str = param(
        "",
        "The rails, such as mlx5_0,mlx5_1 or eth1,eth2. Default: each GPU's nearest RDMA NIC, or "
        "else the interface that leads to the other nodes",
    )
    topology: Path | None = param(
        None, "A file that maps nodes to leaf switches, such as Slurm's topology.conf"
    )
    kibibytes: int = param(
        0, "Size of a transfer. 0: what takes about 0.2 s, up to 256 MiB", min=0, max=2**22
    )

    def __post_init__(self) -> None:
        if twice := [name for name in self.rails if self.rails.count(name) > 1]:
            raise ValueError(f"interfaces has {twice[0]} twice. Name each rail once.")

    @property
    def rails(self) -> list[str]:
        return self.interfaces.replace(",", " ").split()


def _check(params: Params, launch: Launch) -> None:
    gpus = sum(device.name.startswith("cuda") for device in launch.devices)
    if 0 < gpus < len(params.rails):
        raise ValueError(
            f"NCCL needs a GPU for each of the {len(params.rails)} interfaces, and {launch.node} "
            f"has {gpus}. Name fewer at a time, or use --device cpu."
        )
    if launch.on_node:
        try:
            check_interfaces(params.rails, launch.node, rdma=bool(gpus))
        except Unsupported as error:
            raise ValueError(str(error)) from None


SPEC = Spec(
    Params,
    summary="Probe: the network between nodes, naming a slow NIC, node or uplink",
    unit="bytes",
    presets={"tiny": Params()},
    kind="bandwidth_probe",
    data=None,
    training=None,
    learns=None,
    placement="pairs",
    check=_check,
)
