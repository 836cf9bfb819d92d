"""Process groups of two ranks, each through one NIC.

They are made directly, not by `init_process_group`, whose group counter is out of step after a
failure, so that later healthy pairs would time out.
"""

import os
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from trainrate.v1.fabric_pb2 import Connection

from .nics import rdma_device

# A pair has deadlines of its own.
_NEVER = timedelta(hours=2)


def pin_nccl(node: str, interface: str) -> None:
    """NCCL reads these once, so a process has one NIC for good."""
    if rdma := rdma_device(interface):
        # With NCCL_NET, a port that is down is an error instead of a fall back to sockets.
        os.environ |= {"NCCL_NET": "IB", "NCCL_IB_HCA": f"={rdma}"}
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


def new_group(connection: Connection, interface: str, device: torch.device, seconds: float) -> Any:
    host, _, port = connection.rendezvous.rpartition(":")
    timeout = timedelta(seconds=seconds)
    # A client of its own: one that waits for a dead peer would hold up any other pair's.
    client = dist.TCPStore(host.strip("[]"), int(port), timeout=timeout)  # type: ignore[attr-defined]
    store = dist.PrefixStore(connection.key, client)  # type: ignore[attr-defined]
    if device.type == "cuda":
        nccl: Any = dist.ProcessGroupNCCL  # type: ignore[attr-defined]
        options = nccl.Options()
        options._timeout, options.group_name = _NEVER, connection.key
        options.global_ranks_in_group = [0, 1]
        return nccl(store, connection.rank, 2, options)
    gloo: Any = dist.ProcessGroupGloo  # type: ignore[attr-defined]
    options = gloo._Options()
    options._timeout, options._threads = timeout, 1
    options._devices = [gloo.create_device(interface=interface)]
    return gloo(store, connection.rank, 2, options)
