"""How fast a job saves and loads its checkpoints. A step saves a state of random numbers with
`torch.distributed.checkpoint`, flushes it to the disk, drops it from the page cache, loads it back
to the devices, verifies it and deletes it. The state is in tensors of 16 MiB on each device, which
are DTensors sharded over the ranks, as under FSDP2.

The two figures to read are the metrics `save_bytes_per_second`, with the flush, and
`load_bytes_per_second`, each for all ranks together. The job's own rate counts each byte twice,
saved and loaded, and is lower: its time includes the checks and the deletion.

With `serialization` raw, a storage writer and reader of its own move the tensors' bytes in
`threads` files for each rank, so that the storage is the limit. With `torch_save` they are
PyTorch's `FileSystemWriter` and `FileSystemReader`, which loads in one thread: what a training
script gets by default. Each rank reads back what it wrote, so the nodes need not share the folder.
The metadata is read and compared, but never unpickled.

Every 4 KiB of the state has a checksum, and any difference fails the run as `wrong_result`. The job
warns if the page cache kept more than 1% of the files, and if the folder is on tmpfs, an overlay or
ZFS. It cannot reach a cache in the disk, a hypervisor or a file server, so choose `mebibytes`
beyond those. It needs Linux, and checks for space at planning and again as it starts.

Each rank works in a new private folder, `trainrate-scratch-*`, and touches nothing else. That is
removed however the job ends, unless the whole node or container dies. On a server, `folder` needs
[the operator's consent](access.md#what-a-caller-can-do).
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trainrate.spec import Spec, param
from trainrate.spec.spec import Launch

from .folder import check_folder, or_scratch


@dataclass(frozen=True, kw_only=True)
class Params:
    folder: Path | None = param(None, "Where to save; without it, the job's temporary folder")
    mebibytes: int = param(1024, "Size of the state on each device", min=1)
    threads: int = param(4, "Threads that write on each rank, a file each", min=1, max=256)
    serialization: Literal["raw", "torch_save"] = param(
        "raw", "The tensors' bytes alone, or PyTorch's default format"
    )


def _check(params: Params, launch: Launch) -> None:
    if launch.on_node:
        try:
            check_folder(or_scratch(params.folder), params.mebibytes * len(launch.devices))
        except ValueError as error:
            raise ValueError(f"{launch.node}: {error}") from None


SPEC = Spec(
    Params,
    summary="Probe: a sharded checkpoint saved to a folder and loaded back, checked",
    unit="bytes",
    presets={"tiny": Params(mebibytes=32, threads=2)},
    kind="bandwidth_probe",
    data=None,
    training=None,
    learns=None,
    placement="together",
    check=_check,
)
