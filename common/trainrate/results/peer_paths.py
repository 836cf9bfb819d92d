"""The kinds of path between two devices of a node."""

from trainrate.v1.interconnect_pb2 import PeerPath


def path_name(path: PeerPath) -> str:
    """As in `nvidia-smi topo -m`, such as NV18 or PIX. Empty if it is not known."""
    name = f"NV{path.nvlinks}" if path.nvlinks else path.pcie
    return f"{name}/host" if name and not path.peer_access else name
