"""The results read from one path, whichever tool wrote them."""

from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

from trainrate.spec.bounds import LARGEST_NUMBER
from trainrate.v1.health_pb2 import Health
from trainrate.v1.result_pb2 import Result, Run


@dataclass(frozen=True, kw_only=True)
class Recorded:
    """An imported result as its own tool sums it up, in that tool's unit. Scores use this."""

    #: The jobs that it stands for, and how many of them that tool calls failed.
    jobs: int = 1
    failures: int = 0
    #: The number of samples behind `mean` and `std`.
    samples: int = 0
    mean: float = 0.0
    std: float = 0.0
    #: Whether those are of one rank, and not of the whole process group.
    per_rank: bool = False
    #: The nodes that worked on it, where the result can name only the first.
    nodes: int = 1

    def __post_init__(self) -> None:
        if not all(0 <= count <= LARGEST_NUMBER for count in (self.jobs, self.samples)):
            raise ValueError("it holds a count that is out of range")


class RunFacts(NamedTuple):
    """What is known of the run that a result came from."""

    #: Its file or folder within the source.
    name: str = ""
    #: When it began, in Unix time; 0 if only its results can tell.
    time: float = 0
    #: It named its devices, so its nodes may have more.
    chose_devices: bool = False
    #: For an acceptance test, its `Acceptance`: serialized, so that this can be a key.
    acceptance: bytes | None = None

    @classmethod
    def of(cls, run: Run, name: str = "") -> "RunFacts":
        chose = any(":" in device or device == "cpu" for device in run.suite.devices) or any(
            "CUDA_VISIBLE_DEVICES" in result.software.environment for result in run.results[:1]
        )
        suite = run.suite
        acceptance = suite.acceptance.SerializeToString() if suite.HasField("acceptance") else None
        return cls(name, run.created.ToNanoseconds() / 1e9, chose, acceptance)


class Log(NamedTuple):
    """One capture of another tool's output."""

    #: Absolute, and through any archive.
    path: PurePosixPath
    #: Empty unless the capture names it.
    host: str
    health: Health


@dataclass
class Source:
    label: str
    run: Run = field(default_factory=Run)
    #: Cut-off lines, stray files and files with no job, in sentences.
    notes: list[str] = field(default_factory=list)
    #: Work that was skipped, and result files too damaged to read. With any, nothing is a pass.
    missing: list[str] = field(default_factory=list)
    #: By index in `run.results`, for the imported ones.
    recorded: dict[int, Recorded] = field(default_factory=dict)
    #: By index in `run.results`, where those were read from files.
    runs: dict[int, RunFacts] = field(default_factory=dict)
    #: Nodes that are named after a milarun summary's file, as it records no host and no GPU model.
    summary_nodes: set[str] = field(default_factory=set)
    #: How many GPUs each node has, used or not, where an imported file tells.
    installed_gpus: dict[str, int] = field(default_factory=dict)
    #: Hardware logs, where they were asked for.
    logs: list[Log] = field(default_factory=list)

    def add_imported(self, result: Result, recorded: Recorded) -> None:
        self.recorded[len(self.run.results)] = recorded
        self.run.results.append(result)
