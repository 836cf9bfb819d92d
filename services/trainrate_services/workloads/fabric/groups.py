"""Process groups of two ranks, each through one NIC.

They are made directly, not by `init_process_group`, whose group counter is out of step after a
failure, so that later healthy pairs would time out.
"""

from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from trainrate.v1.fabric_pb2 import Connection

# A pair has deadlines of its own.
_NEVER = timedelta(hours=2)


def new_group(connection: Connection, interface: str, device: torch.device, seconds: float) -> Any:
    host, _, port = connection.rendezvous.rpartition(":")
    timeout = timedelta(seconds=seconds)
    # A client of its own: one that waits for a dead peer would hold up any other pair's.
    client = dist.TCPStore(host.strip("[]"), int(port), timeout=timeout)  # type: ignore[attr-defined]
    store = dist.PrefixStore(connection.key, client)  # type: ignore[attr-defined]
    if device.type == "cuda":
        nccl: Any = dist.ProcessGroupNCCL
        options = nccl.Options()
        options._timeout, options.group_name = _NEVER, connection.key
        options.global_ranks_in_group = [0, 1]
        return nccl(store, connection.rank, 2, options)
    gloo: Any = dist.ProcessGroupGloo
    options = gloo._Options()
    options._timeout, options._threads = timeout, 1
    options._devices = [gloo.create_device(interface=interface)]
    return gloo(store, connection.rank, 2, options)
