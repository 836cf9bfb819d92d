"""`trainrate ab`: from its options to two saved runs and a verdict."""

import json
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from trainrate.analysis.comparison import Rules
from trainrate.analysis.findings import counted, listing
from trainrate.analysis.pairs import PairedComparison
from trainrate.errors import UsageError
from trainrate.results.masking import mask_variable
from trainrate.results.work import Difference
from trainrate.rpc.scratch import scratch_folder
from trainrate_services.cli.commands.ab.environment import Environment
from trainrate_services.cli.commands.ab.jobs import plan_script, plan_workloads
from trainrate_services.cli.commands.ab.sides import read_side
from trainrate_services.cli.commands.ab.turns import Record, Turns, tell
from trainrate_services.cli.commands.compare.output import print_comparison
from trainrate_services.cli.commands.compare.summary import summarize
from trainrate_services.cli.commands.measure.words import shown
from trainrate_services.cli.commands.run.folder import RunFolder
from trainrate_services.cli.findings import print_section, print_verdict
from trainrate_services.cli.summary import SummaryFiles
from trainrate_services.cli.terminal import make_console

_SIDES = ("base", "new")


def ab(
    *,
    words: tuple[str, ...],
    script: tuple[str, ...],
    fail_below: float,
    max_pairs: int,
    allow_different_work: bool,
    docker_options: str,
    out: Path | None,
    as_json: bool,
    **options: Any,
) -> int:
    """Returns the exit status."""
    sides = [read_side(name, options.pop(name)) for name in _SIDES]
    if script and words:
        raise UsageError(f"Give workloads or a command, not both. What is {words[0]}?")
    if docker_options and not any(side.image for side in sides):
        raise UsageError("--docker-options needs a side that is an image.")
    files, parent = SummaryFiles.take(options), _parent_folder(out)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(scratch_folder()))
        environments = [Environment(s, scratch, script, _split(docker_options)) for s in sides]
        if script:
            plans = [plan_script(environment, script, options) for environment in environments]
        else:
            plans = plan_workloads(environments, words, options)
        for notice in dict.fromkeys(notice for plan in plans for notice in plan.notices):
            tell(f"Note: {notice}")
        stack.enter_context(parent.claimed())
        records = list(map(Record, plans, _side_folders(parent.path)))
        rules = Rules(fail_below, allow_different_work=allow_different_work)
        found = Turns(records, parent.path / "logs").alternate(rules, max_pairs)
    _add_changes(found, records)
    status = _show(found, records, files, as_json)
    if error := next(filter(None, (record.folder.error for record in records)), None):
        tell(f"\nError: cannot save in {parent.path}: {error}.")
        return 1
    tell(f"\nSaved in {parent.path}.")
    return status


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(f"--docker-options cannot be split into words: {error}.") from None


def _parent_folder(out: Path | None) -> RunFolder:
    if out and any((out / name / "run.json").exists() for name in ("", *_SIDES)):
        raise UsageError(f"{out} holds a run. Choose another --out.")
    if out:
        _side_folders(out)
    return RunFolder(out, replace=False, tensorboard=False)


def _side_folders(parent: Path) -> list[RunFolder]:
    return [RunFolder(parent / name, replace=False, tensorboard=False) for name in _SIDES]


def _add_changes(found: PairedComparison, records: Sequence[Record]) -> None:
    """What the sides were given, and their packages, besides what their results record."""
    comparison, environments = found.comparison, [r.plan.environment for r in records]
    names = sorted({name for each in environments for name in each.side.variables})
    before, after = (_facts(each, names) for each in environments)
    given = [Difference(what, before[what], after[what]) for what in before]
    changes = {change.what: change for change in given if change.first != change.second}
    for change in (*comparison.changes, *_package_changes(records)):
        changes.setdefault(change.what, change)
    changes.pop("command", None)  # which differs by the arguments
    comparison.changes = list(changes.values())


def _facts(environment: Environment, variables: Sequence[str]) -> dict[str, str]:
    side = environment.side
    values = ({} if side.image else dict(os.environ)) | side.variables
    return {
        "environment": side.image or str(side.python or "this one"),
        "workdir": str(environment.workdir),
        "arguments": shown(side.arguments) or "none",
        **{n: mask_variable(n, values[n]) if n in values else "unset" for n in variables},
    }


def _package_changes(records: Sequence[Record]) -> Iterator[Difference]:
    versions = []
    for record in records:
        found = record.plan.environment.installation
        prefixes = {result.software.prefix for result in record.run.results} - {""}
        if not found or prefixes - {found.prefix}:  # the command chose another Python
            return
        versions.append(found.packages)
    before, after = versions
    for name in sorted(before.keys() & after.keys()):
        if before[name] != after[name]:
            yield Difference(name, before[name], after[name])
    if before.keys() != after.keys():
        only = (sorted(one.keys() - other) for one, other in (versions, versions[::-1]))
        yield Difference("packages on one side only", *(listing(o, 4) or "none" for o in only))


def _show(
    found: PairedComparison, records: Sequence[Record], files: SummaryFiles, as_json: bool
) -> int:
    comparison, sides = found.comparison, [record.plan.environment.side for record in records]
    notes = [
        f"The {side.name} side has no trainrate, so it borrowed this one and the packages it lacks."
        for side, record in zip(sides, records, strict=True)
        if record.plan.environment.borrows
    ]
    counts_steps = any(row.unit == "steps" for row in comparison.workloads)
    if counts_steps and sides[0].arguments != sides[1].arguments:
        notes.append(
            "The rates count steps. If the arguments change a step's size, put --items-per-step N "
            "into each side."
        )
    summary = summarize(comparison, "ab", sides[0].label, sides[1].label)
    summary.headline = "; ".join([counted(found.pairs, "pair"), summary.headline])
    summary.details["Notes"] = notes
    if as_json:
        saved = {
            side.name: {"side": side.label, "out": str(record.folder.path)}
            for side, record in zip(sides, records, strict=True)
        }
        document = comparison.document() | {"pairs": found.pairs, **saved, "notes": notes}
        print(json.dumps(document, indent=2))
    else:
        console = make_console()
        tell("")
        print_comparison(console, comparison)
        print_section(console, "Notes", notes)
        print_verdict(console, comparison.outcome, summary.headline)
    return files.write(summary)
