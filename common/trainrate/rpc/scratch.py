"""Temporary folders that can hold Unix sockets, whose paths may have only about 100 bytes."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# What leaves room for the folder's own name, and for those that `multiprocessing` adds.
_LONGEST_PARENT = 50
_LINKED = "trainrate-scratch-"


class _ScratchFolder(tempfile.TemporaryDirectory[str]):
    def cleanup(self) -> None:
        remove_linked_folders(self.name)
        super().cleanup()


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """In TMPDIR, unless that is too long: DataLoader workers would then hang with no error."""
    parent = tempfile.gettempdir()
    if len(os.fsencode(parent)) > _LONGEST_PARENT and os.access("/tmp", os.W_OK):
        parent = "/tmp"
    return _ScratchFolder(prefix="trainrate-", dir=parent, ignore_cleanup_errors=True)


@contextmanager
def linked_folder(parent: Path) -> Iterator[Path]:
    """A new private folder on any disk, which goes with the job's own even if the job is killed."""
    folder = parent.absolute() / f"{_LINKED}{secrets.token_hex(8)}"
    link = Path(tempfile.gettempdir(), f"{folder.name}.link")
    link.symlink_to(folder)
    try:
        folder.mkdir(mode=0o700)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        link.unlink(missing_ok=True)


def remove_linked_folders(scratch: str) -> None:
    """Those that a job with this scratch folder has left. No other link is followed."""
    for link in Path(scratch).glob(f"{_LINKED}*.link"):
        with suppress(OSError):
            if (folder := link.readlink()).name == link.stem:
                shutil.rmtree(folder, ignore_errors=True)
