"""The messages between a script and the command, a line of JSON each, over a Unix socket."""

from __future__ import annotations

import json
import math
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from . import FOLDER, SOCKET


@dataclass
class Hello:
    """A process has taken its first step."""

    pid: int
    node: str
    rank: int
    world_size: int
    #: The fields of a `Device`, for each that it uses, and of `Software`, as far as torch knows.
    devices: list[dict[str, Any]]
    software: dict[str, Any]
    backend: str = ""


@dataclass
class Report:
    """One rank's window. Times are on `time.monotonic`, which processes share."""

    opened: float
    #: When each of its steps ended.
    ends: list[float] = field(default_factory=list)
    samples: int = 0
    #: Why the samples are not known, if so: a key of `UNCOUNTED`.
    uncounted: str = ""
    #: Whether a batch's size came from its shape, as its DataLoader does not batch.
    by_shape: bool = False
    #: How many steps in a row, up to its last, have had no new batch.
    steps_without_batch: int = 0
    data_wait: float = 0.0
    validation: float = 0.0
    compile: float = 0.0
    #: The fields of `PeakMemory`.
    peak_memory: dict[str, float] = field(default_factory=dict)
    #: The script ended before the window was due, so no device was synchronized.
    is_cut_short: bool = False


@dataclass
class Answer:
    """The command's answer to a report: when the next window closes, or what to do instead."""

    #: `measure`, `profile`, `stop`, or `ignore` for a process that is not the measured one.
    action: str
    #: Whichever comes first.
    seconds: float = math.inf
    samples: float = math.inf
    steps: float = math.inf
    #: With `profile`: where rank 0 saves its trace, and how long a step takes.
    trace: str = ""
    step_seconds: float = 0.0


@dataclass
class Profiled:
    #: Why there is no trace; empty if there is one.
    failure: str


@dataclass
class Stopping:
    """It has read the answer `stop`. Until then it may have been busy, as with a checkpoint."""


@dataclass
class Crash:
    """An exception has ended a process, which need not have taken any step."""

    pid: int
    summary: str
    traceback: str


#: Beyond this many steps in a row without a batch, the batches come from somewhere else.
MOST_STEPS_WITHOUT_BATCH = 64
UNCOUNTED = {
    "no_loader": "no DataLoader feeds its steps",
    "kept_batches": "its steps go on with no new batch from a DataLoader, as with itertools.cycle",
    "unknown_size": "its DataLoader has batch_size=None, and the shapes leave a batch's size open",
}
_KINDS = {kind.__name__: kind for kind in (Hello, Report, Answer, Profiled, Stopping, Crash)}


def encode(message: object) -> bytes:
    return json.dumps([type(message).__name__, vars(message)]).encode() + b"\n"


def decode(line: bytes) -> Any:
    kind, fields = json.loads(line)
    return _KINDS[kind](**fields)


class Channel:
    """The script's end. It never raises: without the command, the answer is `ignore`."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(None)  # whatever default the script has set
        with suppress(OSError):
            self._socket.connect(str(FOLDER.parent / SOCKET))

    def send(self, message: object) -> None:
        with suppress(OSError):
            self._socket.sendall(encode(message))

    def receive(self) -> Answer:
        """There is never more than one answer on its way."""
        line = b""
        with suppress(OSError):
            while not line.endswith(b"\n") and (more := self._socket.recv(2**16)):
                line += more
        return decode(line) if line.endswith(b"\n") else Answer("ignore")

    def close(self) -> None:
        self._socket.close()
