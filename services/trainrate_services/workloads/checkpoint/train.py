import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch.distributed as dist

from trainrate.errors import JobError
from trainrate.files.roots import check_may_write
from trainrate.rpc.scratch import linked_folder
from trainrate.training import Context, Step, Unsupported
from trainrate.training.devices import synchronize
from trainrate_services.workloads._shared.pacing import paced_steps

from .checkpoints import Checkpoints
from .folder import check_folder, doubt_about, or_scratch
from .page_cache import cached_bytes, evict
from .spec import Params
from .state import BLOCK_BYTES, State

MOST_CACHED = 0.01


def train(params: Params, ctx: Context) -> Iterator[Step]:
    if not hasattr(os, "posix_fadvise"):
        raise Unsupported("checkpoint needs Linux, to drop its files from the page cache.")
    size = params.mebibytes * 2**20
    #: The seconds of each phase in each step, and how many steps were warm-up.
    history: list[dict[str, float]] = []
    warmup = 0

    @ctx.finisher
    def rates() -> dict[str, float]:
        measured = history[warmup:] or history[-1:]
        total = len(measured) * ctx.world_size * size
        return {
            f"{phase}_bytes_per_second": total / sum(step[f"{phase}_seconds"] for step in measured)
            for phase in ("save", "load")
        }

    with own_folder(params, ctx) as folder:
        state, checkpoints = State(params.mebibytes, ctx), Checkpoints(params, folder, ctx.device)
        for step in paced_steps(ctx):
            if step == warmup and ctx.rate is None:
                warmup += 1
            history.append(save_and_load(state, checkpoints, folder, ctx))
            yield Step(2 * size, history[-1])


@contextmanager
def own_folder(params: Params, ctx: Context) -> Iterator[Path]:
    parent = or_scratch(params.folder)

    def check_room(ranks: int) -> None:
        try:
            check_folder(parent, ranks * params.mebibytes)
        except ValueError as error:
            raise JobError.of("write_failed", str(error)) from None

    if params.folder:
        check_may_write(parent)
    check_room(1)
    if doubt := doubt_about(parent):
        ctx.warn(doubt)
    with linked_folder(parent) as folder:
        if ctx.world_size > 1:
            folders = [folder] * ctx.world_size
            dist.all_gather_object(folders, folder)
            check_room(sum(map(os.path.isdir, folders)))  # those that share this file system
        yield folder


def save_and_load(
    state: State, checkpoints: Checkpoints, folder: Path, ctx: Context
) -> dict[str, float]:
    seconds: dict[str, float] = {}

    @contextmanager
    def timed(phase: str) -> Iterator[None]:
        """Saving and loading each end in a collective, so this is the slowest rank's time."""
        if ctx.world_size > 1:
            dist.barrier()
        synchronize(ctx.devices)
        began = time.perf_counter()
        yield
        synchronize(ctx.devices)
        seconds[f"{phase}_seconds"] = time.perf_counter() - began

    def read_metadata() -> list[bytes]:
        return [file.read_bytes() for file in folder.glob(".metadata")]

    state.change()
    checksums = state.checksums()
    with timed("save"):
        metadata = checkpoints.save(state.state_dict)
    state.change()  # or a load that did nothing would pass
    written = read_metadata()
    empty_cache(list(folder.iterdir()), ctx.warn)
    with timed("load"):
        checkpoints.load(state.state_dict, metadata)
    if wrong := int((state.checksums() != checksums).sum()):
        blocks = f"{wrong:,} of {len(checksums):,} blocks of {BLOCK_BYTES:,} bytes"
        raise checkpoints.damaged(ctx.rank, f"the checksum differs in {blocks}")
    if read_metadata() != written:
        raise checkpoints.damaged(ctx.rank, "the metadata has changed")
    for file in folder.iterdir():
        file.unlink()
    return seconds


def empty_cache(files: list[Path], warn: Callable[[str], None]) -> None:
    for file in files:
        evict(file)
    try:
        if sum(map(cached_bytes, files)) > MOST_CACHED * sum(f.stat().st_size for f in files):
            warn("The page cache kept the checkpoint, so the load may be faster than the disk.")
    except OSError:
        warn("This file system does not show whether the checkpoint has left the page cache.")
