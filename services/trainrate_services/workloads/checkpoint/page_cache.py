"""Drops a file from the page cache, and asks the kernel whether it has gone."""

import ctypes
import mmap
import os
from pathlib import Path

import numpy as np

_LIBC = ctypes.CDLL(None, use_errno=True)


def evict(file: Path) -> None:
    """It must have been flushed, since dirty pages stay."""
    with file.open("rb") as stream:
        os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cached_bytes(file: Path) -> int:
    """By mincore(2). It raises OSError where files cannot be mapped."""
    if not (size := file.stat().st_size):
        return 0
    pages = np.zeros(-(-size // mmap.PAGESIZE), dtype=np.uint8)
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        start = ctypes.c_void_p(np.frombuffer(mapped, dtype=np.uint8).ctypes.data)
        if _LIBC.mincore(start, ctypes.c_size_t(size), ctypes.c_void_p(pages.ctypes.data)):
            raise OSError(ctypes.get_errno(), "mincore failed")
    return min(size, int(np.count_nonzero(pages & 1)) * mmap.PAGESIZE)
