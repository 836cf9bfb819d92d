"""Which transports NCCL uses. It has no API for that, but its variables and its log, at INFO."""

import ctypes
import os
import re
import socket
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path

from trainrate.hardware.cpu import ROOT, read_text

_CONNECTION = re.compile(r"NCCL INFO .* via (P2P|SHM|(?:COLL)?NET/[^/\n]+)(.*)")
_WARNINGS_SHOWN = 8


def start_log() -> Path:
    """Before the first communicator. A file that the user has named stays theirs."""
    if os.environ.get("NCCL_DEBUG", "").upper() not in ("INFO", "TRACE"):
        os.environ["NCCL_DEBUG"] = "INFO"
    subsystems = os.environ.get("NCCL_DEBUG_SUBSYS")
    if subsystems and not subsystems.startswith("^"):
        os.environ["NCCL_DEBUG_SUBSYS"] = f"{subsystems},INIT"
    os.environ.setdefault("NCCL_DEBUG_FILE", f"{tempfile.gettempdir()}/nccl-%p.log")
    return _log_file()


def pin_to_nic(node: str, interface: str, rdma_device: str) -> None:
    """NCCL reads these once, so a process has one NIC for good."""
    if rdma_device:
        # With NCCL_NET, a port that is down is an error instead of a fall back to sockets.
        os.environ |= {"NCCL_NET": "IB", "NCCL_IB_HCA": f"={rdma_device}"}
    else:
        os.environ |= {"NCCL_NET": "Socket", "NCCL_SOCKET_IFNAME": f"={interface}"}
    os.environ |= {
        # No path but the network, be the nodes in one NVLink domain or even on one host.
        "NCCL_MNNVL_ENABLE": "0",
        "NCCL_HOSTID": node,
        # torch would end the process when a pair fails.
        "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0",
        "TORCH_NCCL_ENABLE_MONITORING": "0",
        "TORCH_NCCL_BLOCKING_WAIT": "0",
    }


def print_warnings() -> None:
    """For a failure's log, since they went to the file."""
    warnings = [line for line in read_text(_log_file()).splitlines() if "NCCL WARN" in line]
    sys.stderr.writelines(f"{line}\n" for line in warnings[-_WARNINGS_SHOWN:])


def transports(log: str) -> list[str]:
    found = _CONNECTION.findall(log)
    return sorted({f"{kind}/GDRDMA" if "GDRDMA" in rest else kind for kind, rest in found})


def transport_warning(used: Collection[str], root: Path = ROOT) -> str:
    if not used:
        return "NCCL's log names no transport. Check NCCL_DEBUG_FILE and NCCL_DEBUG_SUBSYS."
    if "NET/Socket" not in used or not has_infiniband(root):
        return ""
    return (
        "NCCL used TCP sockets on a node that has InfiniBand, so this is not the fabric's speed. "
        + _infiniband_remedy(root)
    )


def has_infiniband(root: Path = ROOT) -> bool:
    return any(
        read_text(port / "link_layer") == "InfiniBand"
        for port in root.glob("sys/class/infiniband/*/ports/*")
    )


def _infiniband_remedy(root: Path) -> str:
    if os.environ.get("NCCL_IB_DISABLE") == "1" or os.environ.get("NCCL_NET") == "Socket":
        return "Unset NCCL_IB_DISABLE and NCCL_NET."
    if not any(root.glob("dev/infiniband/uverbs*")):
        return "Give the container /dev/infiniband; on a host, load the module ib_uverbs."
    try:
        ctypes.CDLL("libibverbs.so.1")
    except OSError:
        return "Run: apt-get install libibverbs1 ibverbs-providers"
    return "Check that ibstat shows the ports as active, and that NCCL_IB_HCA names them."


def _log_file() -> Path:
    """The name as NCCL expands it."""
    name = os.environ.get("NCCL_DEBUG_FILE", os.devnull).replace("%p", str(os.getpid()))
    path = Path(name.replace("%h", socket.gethostname().partition(".")[0]))
    # Reading a terminal or a pipe, as in NCCL_DEBUG_FILE=/dev/stderr, would never end.
    return Path(os.devnull) if path.exists() and not path.is_file() else path
