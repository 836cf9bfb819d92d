"""Saves and loads one rank's part of a checkpoint, and says whose fault a failure is."""

import errno
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import save

from trainrate.errors import JobError, WrongResult
from trainrate.results.failures import OUT_OF_MEMORY

from .spec import Params
from .state import TENSOR_MEBIBYTES
from .storage import LostThread, RawReader, RawWriter, Reader, Threads, Writer

_NO_FAULT_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS)


class Checkpoints:
    def __init__(self, params: Params, folder: Path, device: torch.device) -> None:
        warnings.filterwarnings("ignore", "torch.distributed is disabled")
        self._folder = folder
        self._is_raw = params.serialization == "raw"
        self._threads = Threads(params.threads, TENSOR_MEBIBYTES * 2**20, device)

    def save(self, state: dict[str, Any]) -> Metadata:
        """It returns once every rank's files have been flushed."""
        writer = (RawWriter if self._is_raw else Writer)(self._folder, self._threads)
        try:
            metadata: Metadata = save(state, storage_writer=writer)
        except CheckpointException as failure:
            rank, error = _first(failure)
            cause = error.__context__ or error  # torch.save hides it behind an error of its own
            if isinstance(cause, LostThread) or getattr(cause, "errno", 0) in _NO_FAULT_OF_THE_DISK:
                raise JobError.of(
                    "write_failed",
                    f"Rank {rank}'s files could not be saved in {self._folder.parent}: {cause}. "
                    "Check the space and the quota there, name another folder, or lower mebibytes.",
                ) from failure
            raise error from failure
        return replace(metadata, storage_data=writer.written)

    def load(self, state: dict[str, Any], metadata: Metadata) -> None:
        reader = (
            RawReader(self._folder, metadata, self._threads)
            if self._is_raw
            else Reader(self._folder, metadata)
        )
        try:
            load(state, storage_reader=reader)
        except CheckpointException as failure:
            rank, error = _first(failure)
            if isinstance(error, OSError | MemoryError) or OUT_OF_MEMORY.search(str(error)):
                raise error from failure
            raise self.damaged(rank, str(error)[:200]) from failure

    def damaged(self, rank: int, detail: str) -> WrongResult:
        return WrongResult(
            f"Rank {rank} did not load what it had saved in {self._folder.parent}: {detail}. Keep "
            "no checkpoints there. Test that storage, and then the node's memory."
        )


def _first(failure: CheckpointException) -> tuple[int, BaseException]:
    """Which is no `Exception`, and holds the error of each rank that failed."""
    rank = min(failure.failures)
    return rank, failure.failures[rank][0]
