"""What a side does in one turn: `trainrate run` for one workload, or `trainrate measure`."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainrate.errors import UsageError
from trainrate.results.runs import read_run, to_json
from trainrate.v1.coordinator_pb2 import CoordinatorServiceRunRequest
from trainrate.v1.request_pb2 import Suite
from trainrate.v1.result_pb2 import Result, Run
from trainrate_services.cli.commands import measure, run
from trainrate_services.cli.commands.ab import FOR_SCRIPTS, SETTINGS
from trainrate_services.cli.commands.ab.environment import Environment
from trainrate_services.cli.commands.ab.sides import is_python
from trainrate_services.cli.commands.measure.words import check_command, script_name
from trainrate_services.cli.commands.run.arguments import complete_request
from trainrate_services.cli.commands.run.cluster import spell

_ITEMS = "--items-per-step"


@dataclass
class Job:
    #: trainrate's command, and the arguments that follow its `--out`.
    command: str
    arguments: list[str]
    planned: list[Result] = field(default_factory=list)


@dataclass
class Plan:
    """Of one side. Both have the same jobs in the same order."""

    environment: Environment
    jobs: list[Job]
    suite: Suite = field(default_factory=Suite)
    notices: list[str] = field(default_factory=list)


def plan_script(environment: Environment, script: Sequence[str], options: dict[str, Any]) -> Plan:
    known = {param.name for param in measure.command.params}
    if unknown := _flags({name: value for name, value in options.items() if name not in known}):
        remedy = "Set CUDA_VISIBLE_DEVICES" if unknown[0] == "--device" else "Leave it out"
        raise UsageError(f"{unknown[0]} is for workloads, and not for a command. {remedy}.")
    flags = [*_flags(options), "--name", script_name(script)]
    arguments, words = [], iter(environment.side.arguments)
    for word in words:
        if word.partition("=")[0] == _ITEMS:
            flags += [_ITEMS, word.partition("=")[2] or next(words, "")]
        else:
            arguments.append(word)
    # `measure`'s own parser finds a bad value now.
    measure.command.make_context("measure", [*flags, "--", *script])
    program = _program(environment, script[0])
    return Plan(environment, [Job("measure", [*flags, "--", program, *script[1:], *arguments])])


def _program(environment: Environment, program: str) -> str:
    """The side's interpreter takes the place of any that the command names."""
    side, found = environment.side, environment.installation
    if side.image and found:
        return Path(found.executable).name if is_python(program) else program
    if side.python and is_python(program):
        return "python"
    if not (path := environment.which(program)):
        check_command([program])  # it knows the usual mistakes
        raise environment.refusal(f"It has no {program} that can be run.")
    if side.python and Path(path).parent != side.python.parent:
        with Path(path).open("rb") as file:
            shebang = re.match(rb"#! ?(/\S*/python[\d.]*)\s", file.read(1024))
        if shebang and Path(shebang[1].decode(errors="replace")).parent != side.python.parent:
            raise environment.refusal(
                f"{path} would run in another environment, with {shebang[1].decode()}. Install "
                "it in this one, or start it with `python`."
            )
    return program


def plan_workloads(
    environments: Sequence[Environment], words: Sequence[str], options: dict[str, Any]
) -> list[Plan]:
    if flags := _flags({name: options[name] for name in FOR_SCRIPTS}):
        raise UsageError(f"{flags[0]} is for a command, since workloads count their items.")
    if flag := _flag_of_run(words):
        raise UsageError(f"{flag} is an option of `run` that `ab` does not have.")
    request = CoordinatorServiceRunRequest()
    folders, _ = complete_request(request, list(words), options["suite"], None, remote=False)
    sources = {workload.name: workload.source for workload in folders}
    for environment in environments:
        for path in filter(None, (options["suite"], options["data"], *sources.values())):
            environment.mount(Path(path))
    runs = [_dry_run(environment, words, options) for environment in environments]
    names = [{result.name for result in each.results} for each in runs]
    if odd := names[0] ^ names[1]:
        raise UsageError(f"Only one side would run {', '.join(sorted(odd))}. Leave that out.")
    return [
        _plan(environment, planned, sources, on_first=not options["device"])
        for environment, planned in zip(environments, runs, strict=True)
    ]


def _dry_run(environment: Environment, words: Sequence[str], options: dict[str, Any]) -> Run:
    own = _side_flags(environment)
    path = environment.folder / "plan.json"
    path.write_text(
        environment.output_of("run", "--dry-run", "--json", *_flags(options), *words, *own)
    )
    planned = read_run(path)
    for result in planned.results:
        if result.HasField("failure"):
            problem, found = f"{result.name}: {result.failure.message}", environment.installation
            if found and result.failure.cause == "missing_dependency":
                pin = f"torch=={found.packages.get('torch', '')}"
                problem += f"\nIts pip is `{found.executable} -m pip`. Add {pin}, so that it stays."
            raise environment.refusal(problem)
    return planned


def _side_flags(environment: Environment) -> list[str]:
    side = environment.side
    if side.workdir:
        raise environment.refusal("workdir: is for a command.")
    flags, switches = list[str](), list[str]()
    for word in side.arguments:
        name, equals, value = word.partition("=")
        if name == "compile" and equals:  # `run` takes a value for it only as a parameter
            switches = ["--", f"--{word}"]
        elif equals and name.isidentifier():
            flags.append(f"--{name.replace('_', '-')}={value}")
        else:
            flags.append(word)
    if flags and not flags[0].startswith("-"):
        raise environment.refusal(f"{flags[0]} is no flag and no parameter.")
    if flag := _flag_of_run(flags):
        raise environment.refusal(f"{flag} cannot differ between the sides.")
    for flag, value in zip(flags, [*flags[1:], ""], strict=False):
        if flag.partition("=")[0] == "--data":
            environment.mount(Path(flag.partition("=")[2] or value))
    return flags + switches


def _flag_of_run(words: Sequence[str]) -> str | None:
    """`run` would act on it."""
    own = {flag for p in run.command.params if p.name not in SETTINGS for flag in p.opts}
    flags = (word.partition("=")[0] for word in words if word.startswith("-"))
    return next((flag for flag in flags if flag in {*own, "-h", "--help"}), None)


def _plan(
    environment: Environment, planned: Run, sources: dict[str, str], *, on_first: bool
) -> Plan:
    """A planned suite's entries carry all their settings, so each can be run by itself.

    With `on_first`, only a distributed workload gets more than the first device.
    """
    plan = Plan(environment, [], planned.suite, list(planned.notices))
    for number, entry in enumerate(planned.suite.workloads):
        if results := [r for r in planned.results if r.name == entry.name and not r.repeat]:
            if on_first and entry.placement in ("each", "solo"):
                del results[1:]
            suite = Suite(workloads=[entry], devices=_devices(results))
            suite.workloads[0].workload = sources.get(entry.workload, entry.workload)
            path = environment.folder / f"suite-{number}.json"
            path.write_text(json.dumps(json.loads(to_json(suite)), ensure_ascii=False), "utf-8")
            plan.jobs.append(Job("run", ["--suite", str(path)], results))
    plan.suite.devices[:] = _devices([result for job in plan.jobs for result in job.planned])
    return plan


def _devices(results: Sequence[Result]) -> list[str]:
    return list(dict.fromkeys(device.name for result in results for device in result.place.devices))


def _flags(options: dict[str, Any]) -> list[str]:
    spelled = (spell(f"--{name.replace('_', '-')}", value) for name, value in options.items())
    return [word for words in spelled for word in words]
