"""A verdict for CI. `compare`, `ab` and `accept` fill a `Summary`, and each format shows it."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from trainrate.analysis.findings import EXIT_STATUS, Outcome
from trainrate.errors import UsageError
from trainrate_services.cli.escaping import plain
from trainrate_services.cli.outputs import check_writable, write_output


class Case(NamedTuple):
    """A workload or a node, as a test case. One that is `skipped` counts neither way."""

    name: str
    outcome: Outcome | Literal["skipped"]
    lines: Sequence[str]


class Grid(NamedTuple):
    titles: Sequence[str]
    rows: Sequence[Sequence[str]]
    #: The titles of the columns that hold numbers.
    numeric: Sequence[str] = ()


@dataclass
class Summary:
    #: Such as `compare`.
    command: str
    title: str
    outcome: Outcome
    headline: str
    facts: dict[str, str] = field(default_factory=dict)
    tables: list[Grid] = field(default_factory=list)
    #: Sentences under their headings. Those that decide the outcome come first.
    findings: dict[str, list[str]] = field(default_factory=dict)
    details: dict[str, list[str]] = field(default_factory=dict)
    cases: list[Case] = field(default_factory=list)

    @property
    def sections(self) -> dict[str, list[str]]:
        return {title: lines for title, lines in (self.findings | self.details).items() if lines}


@dataclass(frozen=True)
class SummaryFiles:
    markdown: Path | None = None
    junit: Path | None = None
    html: Path | None = None

    @classmethod
    def take(cls, options: dict[str, Any]) -> "SummaryFiles":
        """Removes its own from the command's options, and checks that they can be written."""
        paths = {name: options.pop(name) for name in ("markdown", "junit", "html")}
        taken: dict[Path, str] = {}
        for name, path in paths.items():
            if path:
                check_writable(f"--{name}", path)
                if (other := taken.setdefault(path.resolve(), name)) != name:
                    raise UsageError(f"--{other} and --{name} both name {path}. Give each a file.")
        return cls(**paths)

    def write(self, summary: Summary) -> int:
        """Returns the exit status. A file that cannot be written hides no failure."""
        status = EXIT_STATUS[summary.outcome]
        for name, path in vars(self).items():
            if path:
                from trainrate_services.cli.summary.formats import FORMATS

                try:
                    write_output(path, FORMATS[name](summary))
                except UsageError as error:
                    print(f"Error: {plain(str(error))}", file=sys.stderr)
                    status = status or EXIT_STATUS["inconclusive"]
        return status
