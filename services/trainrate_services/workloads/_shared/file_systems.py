"""Tells what kind of file system a path lies on."""

from pathlib import Path

import psutil

IN_MEMORY = ("tmpfs", "ramfs")


def file_system(path: Path) -> str:
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    real = path.resolve()
    return next((kinds[folder] for folder in (real, *real.parents) if folder in kinds), "")
