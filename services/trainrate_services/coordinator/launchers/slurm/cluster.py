"""Slurm's commands. It reads only columns that it names, and needs no accounting database."""

import asyncio
import math
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

from trainrate.errors import UsageError

# A job that this runs in sets the first, which would shape new jobs; the others filter listings.
_NOT_PASSED_ON = re.compile(
    r"SLURM_(?!CONF|JWT)|SRUN_|SQUEUE_|SINFO_|SCANCEL_|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
)
_JOB_COLUMNS = ("JobID", "State", "NodeList", "TimeLimit", "TimeLeft", "PreemptTime", "Reason")
_GAP_SECONDS = 1


class SlurmError(UsageError):
    """What a command printed when it failed."""


@dataclass(frozen=True)
class Partition:
    name: str
    is_default: bool
    is_up: bool
    max_seconds: float


@dataclass(frozen=True)
class Node:
    #: Such as `idle` or `drained`, with `*` at the end if it does not respond.
    state: str
    reason: str
    address: str
    gpus: int
    partitions: list[Partition]
    #: Their Gres type, if all have the same.
    gpu_type: str = ""


@dataclass(frozen=True)
class Job:
    id: str
    state: str
    nodes: str
    time_limit: str
    time_left: str
    preempt_time: str
    reason: str


class Cluster:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.environment = {k: v for k, v in environment.items() if not _NOT_PASSED_ON.match(k)}
        self.nodes: dict[str, Node] = {}
        #: This user's, with those that ended in the last few minutes.
        self.jobs: dict[str, Job] = {}
        self._reading = asyncio.Lock()
        self._read_at = -math.inf

    async def run(self, *command: str, stdout: IO[str] | None = None) -> str:
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=stdout or asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            env=self.environment,
            start_new_session=True,  # Ctrl-C is for the command line, which then cancels
        )
        output, errors = await process.communicate()
        if process.returncode:
            raise SlurmError(" ".join(errors.decode(errors="replace").split())[-600:])
        return (output or b"").decode(errors="replace")

    async def read(self) -> None:
        self.nodes = parse_nodes(
            await self.run("sinfo", "--all", "--noheader", "-N", "-o", "%N|%P|%a|%l|%T|%o|%G|%E")
        )
        listing = await self.run(
            *("squeue", "--all", "--noheader", "--states=all", f"--user={os.getuid()}", "--Format"),
            ",".join(f"{column}:|" for column in _JOB_COLUMNS),
        )
        rows = (line.split("|")[: len(_JOB_COLUMNS)] for line in listing.splitlines())
        self.jobs = {row[0]: Job(*row) for row in rows if len(row) == len(_JOB_COLUMNS)}

    async def refresh(self) -> None:
        """Callers share one reading. While slurmctld is away the last one stays, as jobs go on."""
        asked = time.monotonic()
        async with self._reading:
            if self._read_at < asked:
                await asyncio.sleep(self._read_at + _GAP_SECONDS - time.monotonic())
                self._read_at = time.monotonic()
                with suppress(SlurmError):
                    await self.read()


def parse_nodes(listing: str) -> dict[str, Node]:
    """It has a line for each node and partition."""
    nodes: dict[str, Node] = {}
    for line in listing.splitlines():
        with suppress(ValueError):  # a reason may have further lines
            name, partition, up, longest, state, address, gres, reason = line.split("|", 7)
            found = re.findall(r"(?:^|,)gpu:(?:([^,(]*):)?(\d+)(?=[,(]|$)", gres)
            gpus, types = sum(int(count) for _, count in found), {each for each, _ in found}
            gpu_type = types.pop() if len(types) == 1 else ""
            node = Node(state, reason.strip(), address, gpus, [], gpu_type)
            nodes.setdefault(name, node).partitions.append(
                Partition(partition.rstrip("*"), "*" in partition, up == "up", seconds_of(longest))
            )
    return nodes


def seconds_of(text: str) -> float:
    """Slurm prints [[days-]hours:]minutes:seconds, or a word if there is no limit."""
    if not (match := re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)", text)):
        return math.inf
    days, hours, minutes, seconds = (int(group or 0) for group in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
