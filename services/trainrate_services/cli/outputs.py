"""Files that a command is asked to write."""

import os
import sys
import tempfile
from pathlib import Path

from trainrate.errors import UsageError
from trainrate_services.cli.escaping import plain

_RESULT_SUFFIXES = (".json", ".data", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zip")


def check_not_results(flag: str, path: Path) -> None:
    """`report --csv BASE NEW` takes BASE for the file to write."""
    if path.is_dir() or (path.name.endswith(_RESULT_SUFFIXES) and path.exists()):
        raise UsageError(f"{flag} would overwrite {path}. Name a file to write after it.")


def check_writable(flag: str, path: Path) -> None:
    """Before hours of measuring."""
    check_not_results(flag, path)
    if not path.exists():
        check_folder(path.parent, f"Choose another {flag} than {path}.")
    elif not os.access(path, os.W_OK):
        raise UsageError(f"{path} is read-only. Choose another {flag}.")


def check_folder(path: Path, remedy: str) -> None:
    """That it can be made and written to. Permissions do not tell, for root or on NFS."""
    absolute = path.absolute()
    nearest = next(filter(os.path.lexists, (absolute, *absolute.parents)))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise UsageError(f"{nearest} is no writable folder: {error.strerror}. {remedy}") from None


def write_output(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from None
    print(f"Wrote {plain(str(path))}", file=sys.stderr)
