"""A node's NICs: which there are, and which GPU is nearest to each."""

import os
import socket
from collections.abc import Sequence
from pathlib import Path

import psutil

from trainrate.errors import Unsupported
from trainrate.hardware.cpu import ROOT, read_text

_RDMA = "sys/class/infiniband"
_DISCARD_PORT = 9
# A host with containers has an interface for each.
_MOST_SHOWN = 24


def check_interfaces(names: Sequence[str], node: str, *, rdma: bool, root: Path = ROOT) -> None:
    """With `rdma`, as under NCCL, a name may also be that of an RDMA device."""
    addresses = _addresses()
    devices = [path.name for path in sorted(root.glob(f"{_RDMA}/*")) if rdma]
    usable = [*devices, *filter(addresses.get, addresses)]
    for name in names:
        if name not in (*devices, *addresses):
            raise Unsupported(
                f"{node} has no interface {name!r}{'' if rdma else ' that gloo can use'}. "
                f"Choose from: {', '.join(usable[:_MOST_SHOWN])}."
            )
        if not addresses.get(name) and not (rdma and rdma_device(name, root)):
            raise Unsupported(f"{name} on {node} has no IP address. Give it one, or leave it out.")


def interface_towards(host: str) -> str:
    """By the routing table: connecting a datagram socket sends nothing."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), _DISCARD_PORT, type=socket.SOCK_DGRAM)
        family, kind, _, _, address = min(found)
        with socket.socket(family, kind) as route:
            route.connect(address)
            own = route.getsockname()[0]
        return next(name for name, addresses in _addresses().items() if own in addresses)
    except (OSError, StopIteration) as error:
        raise Unsupported(f"No interface leads to {host} ({error}). Name interfaces.") from None


def rdma_device(name: str, root: Path = ROOT) -> str:
    """That of this name or behind this interface, such as mlx5_0 for ib0. Empty if it has none."""
    devices = [root / _RDMA / name, *root.glob(f"sys/class/net/{name}/device/infiniband/*")]
    return next((device.name for device in devices if device.exists()), "")


def nearest_nics(gpus: Sequence[str], root: Path = ROOT) -> dict[int, str]:
    """For GPUs by PCI address: an active RDMA NIC each, as far as they go, by the GPU's index.

    Where the NICs beside a GPU are down, it gets none: one further off would hide the fault.
    """
    for layer in ("InfiniBand", "Ethernet"):  # beside InfiniBand, Ethernet is for storage
        ports = [p for p in sorted(root.glob(f"{_RDMA}/*/ports/*")) if _layer(p) == layer]
        active = {p.parents[1].name for p in ports if "ACTIVE" in read_text(p / "state")}
        if active:
            nics = list(dict.fromkeys(port.parents[1].name for port in ports))
            shared = _shared_bridges(gpus, nics, root)
            most = [max(shared[gpu, nic] for nic in nics) for gpu in range(len(gpus))]
            near = {
                (gpu, nic): count
                for (gpu, nic), count in shared.items()
                if nic in active and count == most[gpu]
            }
            return _match(near or {pair: n for pair, n in shared.items() if pair[1] in active})
    return {}


def nearest_gpus(gpus: Sequence[str], nics: Sequence[str], root: Path = ROOT) -> dict[str, int]:
    """A GPU of its own for each NIC."""
    return {nic: gpu for gpu, nic in _match(_shared_bridges(gpus, nics, root)).items()}


def _match(shared: dict[tuple[int, str], int]) -> dict[int, str]:
    """Greedy matching, the nearest first."""
    matched: dict[int, str] = {}
    for gpu, nic in sorted(shared, key=lambda pair: -shared[pair]):
        if gpu not in matched and nic not in matched.values():
            matched[gpu] = nic
    return matched


def _shared_bridges(
    gpus: Sequence[str], nics: Sequence[str], root: Path
) -> dict[tuple[int, str], int]:
    """How much of its path from the root complex each GPU shares with each NIC."""

    def count(gpu: str, nic: str) -> int:
        rdma = rdma_device(nic, root)
        device = root / (f"{_RDMA}/{rdma}" if rdma else f"sys/class/net/{nic}") / "device"
        paths = device.resolve(), (root / "sys/bus/pci/devices" / gpu).resolve()
        same_socket = len({read_text(path / "numa_node") for path in paths}) == 1
        return len(Path(os.path.commonpath(paths)).parts) + same_socket

    return {(index, nic): count(gpu, nic) for index, gpu in enumerate(gpus) for nic in nics}


def _layer(port: Path) -> str:
    return read_text(port / "link_layer")


def _addresses() -> dict[str, list[str]]:
    families = (socket.AF_INET, socket.AF_INET6)
    return {
        name: [each.address for each in addresses if each.family in families]
        for name, addresses in psutil.net_if_addrs().items()
    }
