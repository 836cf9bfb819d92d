"""`trainrate accept`: a run with `acceptance`, and the files that it leaves."""

import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from trainrate.errors import UsageError
from trainrate.v1.request_pb2 import Acceptance
from trainrate.v1.result_pb2 import Run
from trainrate_services.cli.commands.accept.summary import summarize
from trainrate_services.cli.commands.run.baseline import BaselineGate
from trainrate_services.cli.commands.run.cluster import spell
from trainrate_services.cli.commands.run.start import start
from trainrate_services.cli.escaping import plain
from trainrate_services.cli.expectation import read_expectation, write_expectation
from trainrate_services.cli.outputs import check_writable, write_output
from trainrate_services.cli.summary import SummaryFiles

# What becomes of the outcome has no place in the command on the page.
_NOT_REPEATED = ("out", "resume", "html", "markdown", "junit", "write_expect", "as_json", "drain")


def accept(
    expect: Path | None,
    write_expect: Path | None,
    burn_in: float | None,
    options: dict[str, Any],
) -> int:
    """Returns the exit status."""
    acceptance = Acceptance(expect=read_expectation(expect) if expect else None, burn_in=burn_in)
    _take_fabric_options(options, acceptance)
    files = SummaryFiles.take(options)
    if write_expect:
        check_writable("--write-expect", write_expect)
    if write_expect and write_expect.exists():
        raise UsageError(f"--write-expect would overwrite {write_expect}. Name a new file.")
    run, gate, status = start(acceptance=acceptance, **options)
    if options["dry_run"]:
        return status
    status = replace(files, html=None).write(summarize(run, status))
    try:
        if files.html:  # a page of its own, with the evidence
            _write_page(run, gate, files.html)
        if write_expect:
            write_expectation(run, write_expect)
    except UsageError as error:  # status 2 would hide the verdict
        print(f"Error: {plain(str(error))}", file=sys.stderr)
        return status or 3
    return status


def _take_fabric_options(options: dict[str, Any], acceptance: Acceptance) -> None:
    """They become the workload's parameters."""
    given = {name: options.pop(name) for name in ("interfaces", "topology", "kibibytes")}
    words = [f"--{name}={value}" for name, value in given.items() if value is not None]
    options["words"] += tuple(words)
    if options.pop("no_fabric"):
        if words:
            raise UsageError(f"{words[0]} is for the fabric test. Leave it or --no-fabric out.")
        acceptance.fabric = False


def _write_page(run: Run, gate: BaselineGate | None, path: Path) -> None:
    # matplotlib is slow to import.
    from trainrate_services.cli.commands.accept.page import render_page

    command = _command_to_repeat(click.get_current_context())
    against = (gate.baseline.run, gate.fail_below) if gate else (None, None)
    write_output(path, render_page(run, command, *against))


def _command_to_repeat(context: click.Context) -> str:
    given = dict(context.params)
    if given["resume"]:
        given["suite"] = given["out"] or given["resume"]
    words = ["trainrate", "accept"]
    for param in context.command.params:
        if isinstance(param, click.Option) and param.name not in _NOT_REPEATED:
            words += spell(param.opts[0], given[param.name])
    return shlex.join([*words, *(() if given["resume"] else given["words"])])
