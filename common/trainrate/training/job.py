"""What a worker hands to a child process, and what the child tells it back."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

from trainrate.v1.result_pb2 import Window


@dataclass(frozen=True, kw_only=True)
class Job:
    """One process's work. Every setting has been checked and resolved."""

    workload: str
    preset: str
    params: dict[str, Any]
    #: The fields of `timing.Limits`.
    limits: dict[str, Any]
    #: Several only where one process drives them all.
    devices: list[str]
    files: str
    seed: int = 0
    data: str | None = None
    #: If any, it reads files only below these.
    roots: list[str] = field(default_factory=list)
    evaluate: bool = False
    save_checkpoints: bool = False
    replay: bool = False
    profile: bool = False
    cores: list[int] = field(default_factory=list)
    threads: int = 1
    #: Whether other devices are measured beside this one, each training on its own.
    has_peers: bool = False
    #: Refuse a batch size that the data cannot fill, instead of warning of it.
    full_batches: bool = False
    memory_limit: int | None = None
    rank: int = 0
    world_size: int = 1
    rendezvous: str = ""
    #: Rank 0's inherited listening socket, so that nobody can take the port first.
    rendezvous_fd: int | None = None
    #: Only with the placement `pairs`: its node, and the devices of all its processes there.
    node: str = ""
    node_devices: list[str] = field(default_factory=list)

    @property
    def in_pairs(self) -> bool:
        return bool(self.node_devices)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> "Job":
        return cls(**json.loads(text))


class Link(Protocol):
    """A job's connection to its worker."""

    def report(self, window: Window, progress: float) -> None:
        """Pass on a window that has closed."""

    def wait_for_start(self) -> None:
        """Block until every device of the job has taken its first step."""

    def announce_measured(self) -> None:
        """Say that this device has its rate."""

    def announce_profiling(self) -> None:
        """Say that the result is whole but for its profile."""

    def all_measured(self) -> bool:
        """Whether the other devices have theirs. It does not block."""
