"""Whether a folder can hold the checkpoint, and whether its rates would be those of a disk."""

import os
import shutil
import tempfile
from pathlib import Path

from trainrate_services.workloads._shared.file_systems import IN_MEMORY, file_system

# For the metadata, and what the file system itself needs.
_MARGIN = 1.02


def or_scratch(folder: Path | None) -> Path:
    return folder or Path(tempfile.gettempdir())


def check_folder(folder: Path, mebibytes: int) -> None:
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder. Name one that exists.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise ValueError(
            f"{folder} may not be written. Name another folder; a container needs a writable mount."
        )
    if (free := shutil.disk_usage(folder).free // 2**20) <= mebibytes * _MARGIN:
        raise ValueError(
            f"The checkpoint takes {mebibytes:,} MiB and {_MARGIN - 1:.0%} more, and {folder} has "
            f"{free:,} MiB free. Make room, name another folder, or lower mebibytes."
        )


def doubt_about(folder: Path) -> str:
    """Empty if there is none."""
    kind = file_system(folder)
    if kind in IN_MEMORY:
        problem = f"is in memory ({kind}), so these are not the rates of a disk"
    elif "overlay" in kind:
        problem = "is on a container's overlay file system, where checkpoints are not kept"
    elif kind == "zfs":
        return "ZFS has a cache of its own, from which the load may have been served."
    else:
        return ""
    return f"The folder {problem}. Set folder to where training saves its checkpoints."
