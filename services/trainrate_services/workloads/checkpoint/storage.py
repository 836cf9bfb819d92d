"""Storage writers and readers for torch.distributed.checkpoint."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor
from torch.distributed.checkpoint.filesystem import FileSystemReader, FileSystemWriter
from torch.distributed.checkpoint.metadata import Metadata, MetadataIndex
from torch.distributed.checkpoint.planner import (
    LoadPlan,
    LoadPlanner,
    ReadItem,
    SavePlan,
    SavePlanner,
    WriteItem,
)
from torch.distributed.checkpoint.storage import WriteResult
from torch.futures import Future

from trainrate.results.grouping import grouped
from trainrate.training import WrongResult
from trainrate.training.devices import select

T = TypeVar("T")


class LostThread(OSError):
    """`FileSystemWriter` only prints the errors of its threads."""


class Extent(NamedTuple):
    file: str
    offset: int


class Threads:
    """On a GPU each has a buffer in pinned host memory, through which its tensors pass."""

    def __init__(self, count: int, buffer_bytes: int, device: torch.device) -> None:
        self.count = count
        self._device = device
        size, pinned = 0 if device.type == "cpu" else buffer_bytes, device.type in ("cuda", "xpu")
        self._buffers = torch.empty(count, size, dtype=torch.uint8, pin_memory=pinned)

    def map(self, work: Callable[[int], T], count: int) -> list[T]:
        with ThreadPoolExecutor(self.count, initializer=select, initargs=(self._device,)) as pool:
            return list(pool.map(work, range(count)))

    def on_host(self, thread: int, data: Tensor) -> Tensor:
        """Room for these bytes, which on a CPU is their own."""
        return data if data.is_cpu else self._buffers[thread, : len(data)]


class Writer(FileSystemWriter):
    """PyTorch's own, which flushes each file. It also notes where this rank's shards went."""

    def __init__(self, folder: Path, threads: Threads) -> None:
        super().__init__(folder, sync_files=True, thread_count=threads.count)
        self.written: dict[MetadataIndex, object] = {}
        self._threads = threads

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        results = self._write_files(plan, planner)
        if len(results) < len(plan.items):
            raise LostThread("a thread failed, and the log says why")
        self.written = {result.index: result.storage_data for result in results}
        return _done(results)

    def _write_files(self, plan: SavePlan, planner: SavePlanner) -> list[WriteResult]:
        return super().write_data(plan, planner).wait()


class RawWriter(Writer):
    def _write_files(self, plan: SavePlan, planner: SavePlanner) -> list[WriteResult]:
        count = min(self._threads.count, len(plan.items))
        files = self._threads.map(lambda n: self._write(n, plan.items[n::count], planner), count)
        return [result for results in files for result in results]

    def _write(
        self, thread: int, items: Sequence[WriteItem], planner: SavePlanner
    ) -> list[WriteResult]:
        name, results = f"{thread}.distcp", []
        with Path(self.path, name).open("wb") as stream:
            for item in items:
                data = _as_bytes(cast(Tensor, planner.resolve_data(item)))
                results.append(WriteResult(item.index, len(data), Extent(name, stream.tell())))
                stream.write(self._threads.on_host(thread, data).copy_(data).numpy().data)
            stream.flush()
            os.fsync(stream.fileno())
        return results


class Reader(FileSystemReader):
    """It is given the metadata, which only rank 0's folder holds, and only as a pickle."""

    def __init__(self, folder: Path, metadata: Metadata) -> None:
        super().__init__(folder)
        self._metadata = metadata

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        return self._metadata


class RawReader(Reader):
    """For a state that is sharded just as it was saved."""

    def __init__(self, folder: Path, metadata: Metadata, threads: Threads) -> None:
        super().__init__(folder, metadata)
        self._threads = threads

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        files = list(grouped(sorted(plan.items, key=self._extent), self._file).values())
        self._threads.map(lambda n: self._read(n, files[n], planner), len(files))
        return _done(None)

    def _read(self, thread: int, items: Sequence[ReadItem], planner: LoadPlanner) -> None:
        with self._file(items[0]).open("rb") as stream:
            for item in items:
                tensor = planner.resolve_tensor(item)
                data = _as_bytes(tensor)
                on_host = self._threads.on_host(thread, data)
                stream.seek(self._extent(item).offset)
                if stream.readinto(on_host.numpy().data) < len(data):
                    raise WrongResult(f"{stream.name} is shorter than it was written")
                data.copy_(on_host)
                planner.commit_tensor(item, tensor)

    def _extent(self, item: ReadItem) -> Extent:
        return cast(Extent, self.storage_data[item.storage_index])

    def _file(self, item: ReadItem) -> Path:
        return Path(self.path, self._extent(item).file)


def _as_bytes(tensor: Tensor) -> Tensor:
    return tensor.detach().view(-1).view(torch.uint8)


def _done(value: T) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(value)
    return future
