"""Reads from the disk without privileges, by dropping single files from the page cache."""

import os
from pathlib import Path

from torch import Tensor

from trainrate.files.reading import open_bytes
from trainrate.training import Unsupported
from trainrate_services.datasets.images import decode_image
from trainrate_services.workloads._shared.file_systems import IN_MEMORY, file_system


def prepare_to_bypass(files: list[Path], *, just_written: bool) -> None:
    if not hasattr(os, "posix_fadvise"):
        raise Unsupported("bypass_cache needs Linux. Run without it.")
    if (kind := file_system(files[0])) in IN_MEMORY:
        raise Unsupported(
            f"{files[0].parent} is in memory ({kind}), so there is no disk to read from. "
            "Set TMPDIR to a folder on a disk, or name a dataset on one."
        )
    if just_written:  # POSIX_FADV_DONTNEED does not drop dirty pages
        for file in files:
            with file.open("rb") as stream:
                os.fsync(stream.fileno())


def read_uncached(path: Path) -> Tensor:
    with open_bytes(path, unpack=False) as stream:
        os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return decode_image(stream.read(), path)
