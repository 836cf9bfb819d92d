"""The process group of a distributed job, and the harness's own collectives."""

from collections.abc import Callable
from datetime import timedelta
from typing import cast

import torch
import torch.distributed as dist

from trainrate.errors import Unsupported
from trainrate.hardware import nccl
from trainrate.hardware.cpu import read_text
from trainrate.timing.windows import join_ranks
from trainrate.training.job import Job
from trainrate.v1.result_pb2 import Result, Window

# The worker enforces the job's own timeout, and ends the other ranks when one dies.
_TIMEOUT = timedelta(hours=2)


class ProcessGroup:
    def __init__(self, job: Job, device: torch.device) -> None:
        if device.type == "mps":
            raise Unsupported("torch.distributed does not run on mps. Use one device, or CPUs.")
        host, _, port = job.rendezvous.rpartition(":")
        store = dist.TCPStore(  # type: ignore[attr-defined]
            host.strip("[]"),
            int(port),
            job.world_size,
            is_master=job.rank == 0,
            timeout=_TIMEOUT,
            master_listen_fd=job.rendezvous_fd,
        )
        self._backend = dist.get_default_backend_for_device(device)
        self._nccl_log = nccl.start_log() if self._backend == "nccl" else None
        dist.init_process_group(
            self._backend,
            store=store,
            rank=job.rank,
            world_size=job.world_size,
            timeout=_TIMEOUT,
        )
        # A separate gloo group, so that the harness's collectives add no host sync.
        self._group = cast(dist.ProcessGroup, dist.new_group(backend="gloo", timeout=_TIMEOUT))
        self._world_size = job.world_size

    def merge(self, window: Window) -> Window:
        ranks = self._gather([window.items, window.seconds, window.data_wait, window.warmup])
        return join_ranks(
            [
                Window(
                    items=items,
                    seconds=seconds,
                    steps=window.steps,
                    data_wait=wait,
                    warmup=bool(up),
                )
                for items, seconds, wait, up in ranks
            ]
        )

    def record_transports(self, result: Result, warn: Callable[[str], None]) -> None:
        if not self._nccl_log:
            result.transports.append(self._backend)
            return
        result.transports.extend(nccl.transports(read_text(self._nccl_log)))
        if warning := nccl.transport_warning(result.transports):
            warn(warning)

    def broadcast(self, value: float) -> float:
        return self._gather([value])[0][0]

    def barrier(self) -> None:
        self._gather([0])

    def _gather(self, values: list[float]) -> list[list[float]]:
        own = torch.tensor(values, dtype=torch.float64)
        ranks = [torch.empty_like(own) for _ in range(self._world_size)]
        dist.all_gather(ranks, own, group=self._group)
        return [rank.tolist() for rank in ranks]
