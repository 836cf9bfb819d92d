"""The user's command as a process, which leaves nothing behind when it ends."""

import asyncio
import os
import secrets
import shutil
import signal
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import pairwise, takewhile
from pathlib import Path

import psutil

from trainrate import hooks, profiling
from trainrate.errors import UsageError
from trainrate.hardware.environment import inherited_environment
from trainrate_services.worker.leftovers import MARKER, POLL_SECONDS, kill_leftovers, watchdog

_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "fish", "csh", "tcsh", "busybox")
# For what outlives the command by a moment, such as a `tee` or a logger's service.
_LINGER_SECONDS = 2.0
# A process inside a hung driver call cannot be killed.
_DEATH_SECONDS = 30


class Script:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process
        self.pid = process.pid
        #: Each shell that is held, from the innermost, with the child that it waits for.
        self._held: list[tuple[psutil.Process, psutil.Process]] = []
        #: Whether its exit status is ours, and says nothing about it.
        self.was_signalled = False

    @property
    def status(self) -> int | None:
        return self._process.returncode

    def hold_shells(self, ranks: Sequence[int]) -> None:
        """Suspends the shells above the ranks, which would go on to their next command."""
        with suppress(psutil.Error):
            first, *others = (self._ancestry(pid) for pid in ranks)
            for child, parent in pairwise(first):
                if all(parent in other for other in others) and _is_shell(parent):
                    parent.suspend()
                    self._held.append((parent, child))

    async def wait(self) -> None:
        """A held shell is terminated once its child has ended, so that its EXIT trap runs."""
        while self.status is None:
            if self._held and _has_ended(self._held[0][1]):
                shell, _ = self._held.pop(0)
                self.was_signalled = True
                with suppress(psutil.Error):
                    shell.terminate()
                    shell.resume()
            await asyncio.sleep(POLL_SECONDS)

    async def ends_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.wait(), seconds)
        return self.status is not None

    def send(self, number: signal.Signals) -> None:
        """To its process group, as a terminal does."""
        if self.status is None:
            self.was_signalled = True
            with suppress(OSError):
                os.killpg(self.pid, number)

    def _ancestry(self, pid: int) -> list[psutil.Process]:
        process = psutil.Process(pid)
        parents = process.parents()
        if os.getpid() not in (parent.pid for parent in parents):
            return [process]
        return [process, *takewhile(lambda parent: parent.pid != os.getpid(), parents)]


@asynccontextmanager
async def start_script(
    words: Sequence[str], private: Path, *, keep_stdout_free: bool
) -> AsyncIterator[Script]:
    """It keeps this process's terminal, and gets the hooks through PYTHONPATH."""
    _copy_hooks(private)
    marker = secrets.token_hex(8)
    environment = inherited_environment() | {MARKER: marker}
    paths = filter(None, [str(private), environment.get("PYTHONPATH")])
    environment["PYTHONPATH"] = os.pathsep.join(paths)
    async with watchdog(marker, str(private)):
        try:
            process = await asyncio.create_subprocess_exec(
                *words,
                env=environment,
                stdout=sys.stderr.fileno() if keep_stdout_free else None,
                start_new_session=True,
            )
        except OSError as error:
            raise UsageError(
                f"{words[0]} cannot be started: {error.strerror}. If it is a script, put its "
                "interpreter first."
            ) from None
        script = Script(process)
        try:
            yield script
        finally:
            await _end_leftovers(script, marker)


def _copy_hooks(private: Path) -> None:
    """So that the script sees nothing else of this installation."""
    package = private / hooks.PACKAGE
    package.mkdir()
    for source in (*hooks.FOLDER.glob("*.py"), profiling.RECORDER):
        shutil.copyfile(
            source, (private if source.stem == "sitecustomize" else package) / source.name
        )


async def _end_leftovers(script: Script, marker: str) -> None:
    now = asyncio.get_running_loop().time
    began = now()
    while (
        script.status is not None and _group_lives(script.pid) and now() < began + _LINGER_SECONDS
    ):
        await asyncio.sleep(POLL_SECONDS)
    script.send(signal.SIGKILL)
    known: set[psutil.Process] = set()
    while kill_leftovers(marker, known, script.pid) and now() < began + _DEATH_SECONDS:
        await asyncio.sleep(POLL_SECONDS)
    await script.ends_within(1)


def _group_lives(group: int) -> bool:
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getpgid(pid) == group and not _has_ended(psutil.Process(pid)):
                return True
    return False


def _is_shell(process: psutil.Process) -> bool:
    """By its executable: a shell that runs `./train.sh` is named after that."""
    return Path(process.exe()).name in _SHELLS


def _has_ended(process: psutil.Process) -> bool:
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.Error:
        return True
