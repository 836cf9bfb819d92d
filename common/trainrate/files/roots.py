"""Keeps a served job within its roots, wherever a link or a listed name leads."""

import os
import shlex
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from trainrate.errors import BadData, Unsupported

#: A file by which a server's operator lets requests write in a folder of the data root.
WRITABLE = ".trainrate-writable"
#: Each ends in a separator. With none, this process may read anything.
_roots: list[str] = []
# Asked for every image that a loader reads, so that only the last step of a path costs a call.
_real_folder = lru_cache(maxsize=2**16)(os.path.realpath)


def confine_reading(roots: Iterable[str | Path]) -> None:
    """For the rest of this process. The first is the one that errors name."""
    _roots[:] = map(_as_root, roots)


def allow_reading(folder: str | Path) -> None:
    """Add a folder that the job filled itself."""
    if _roots:
        _roots.append(_as_root(folder))


def check_within_roots(path: str | Path) -> None:
    if not _roots:
        return
    folder, name = os.path.split(path)
    if name == ".." or os.path.islink(path):  # noqa: PTH114
        real = os.path.realpath(path)
    else:
        real = f"{_real_folder(folder).rstrip(os.sep)}{os.sep}{name}"
    if not f"{real}{os.sep}".startswith(tuple(_roots)):
        raise BadData(
            path,
            f"leads outside the data root {Path(_roots[0])}. "
            "Put the file itself there, or serve with a --data-root that holds both.",
        )


def check_may_write(folder: Path) -> None:
    """The data root is for reading. The other roots are the server's own."""
    check_within_roots(folder)
    is_own = _as_root(folder).startswith(tuple(_roots[1:]))
    if _roots and not is_own and not (folder / WRITABLE).is_file():
        raise Unsupported(
            f"A server only reads its data root. To let requests write in {folder}, run this on "
            f"the server's machine: touch {shlex.quote(str(folder / WRITABLE))}"
        )


def _as_root(folder: str | Path) -> str:
    return os.path.realpath(folder).rstrip(os.sep) + os.sep
