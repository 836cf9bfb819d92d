"""Joins the `Meter`s of a process group's ranks, if every rank has one."""

import time
from collections import Counter
from typing import Any, TypeVar

from trainrate.timing.windows import join_ranks
from trainrate.v1.result_pb2 import Window

T = TypeVar("T")
#: How long a rank waits for the others after its first step. They may have no meter.
ROLL_CALL_SECONDS = 10.0
_meters = Counter[str]()


class Peers:
    """`dist` is `torch.distributed`, which this package does not import."""

    def __init__(self, dist: Any) -> None:
        self._dist = dist
        # A separate gloo group, so that its collectives add no host sync.
        self._group = dist.new_group(backend="gloo")

    @classmethod
    def find(cls, dist: Any, name: str) -> "Peers | None":
        """Through the group's store, as a collective would hang for a rank that never comes."""
        _meters[name] += 1
        key = f"trainrate/meter/{_meters[name]}/{name}"
        store, world_size = dist.distributed_c10d._get_default_store(), dist.get_world_size()
        deadline = time.monotonic() + ROLL_CALL_SECONDS
        present = store.add(key, 1)
        while present < world_size and time.monotonic() < deadline:
            time.sleep(0.01)
            present = store.add(key, 0)
        # The first to conclude decides for all.
        decision = store.compare_set(f"{key}/joined", "", "yes" if present == world_size else "no")
        return cls(dist) if decision == b"yes" else None

    def gather(self, own: T) -> list[T]:
        ranks = [own] * self._dist.get_world_size()
        self._dist.all_gather_object(ranks, own, group=self._group)
        return ranks

    def merge(self, window: Window) -> Window:
        return join_ranks([Window.FromString(w) for w in self.gather(window.SerializeToString())])
