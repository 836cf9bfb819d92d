"""Kills a job's orphaned processes, even after its worker has been killed.

As a program: `python -m trainrate_services.worker.leftovers MARKER SCRATCH`.
"""

import asyncio
import os
import shutil
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import psutil

from trainrate.rpc.scratch import remove_linked_folders

#: Every descendant inherits this variable, even one that leaves the session.
MARKER = "TRAINRATE_JOB"
POLL_SECONDS = 0.02


@asynccontextmanager
async def watchdog(marker: str, scratch: str) -> AsyncIterator[None]:
    """If this process dies meanwhile, another cleans up. A hung job cannot be left to do that.

    A shell waits for the end of its input, since an interpreter would cost time and memory.
    It ignores the signals that a scheduler sends to every process.
    """
    guard = await asyncio.create_subprocess_exec(
        *("/bin/sh", "-c", 'trap "" HUP INT TERM; read -r never; exec "$@"', "trainrate-guard"),
        *(sys.executable, "-P", "-m", __name__, marker, scratch),
        stdin=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            guard.kill()
        await guard.wait()


def kill_leftovers(marker: str, known: set[psutil.Process], session: int | None = None) -> bool:
    """Tells whether anything was left.

    A dying process still holds its device but shows no environment any more, hence `known`.
    """
    alive = False
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            belongs = (
                process in known
                or os.getsid(pid) == session
                or process.environ().get(MARKER) == marker
            )
            if belongs and process.status() != psutil.STATUS_ZOMBIE:
                alive = True
                known.add(process)
                process.kill()
    return alive


def main(marker: str, scratch: str) -> None:
    known: set[psutil.Process] = set()
    while kill_leftovers(marker, known):
        time.sleep(POLL_SECONDS)
    remove_linked_folders(scratch)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
