"""The commands and their options. The work is done in the modules beside this one."""

import io
import re
import socket
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from trainrate.errors import BadData, JobError, UsageError
from trainrate_services.cli import data

app = typer.Typer(
    help="Measure how fast machines train neural networks.",
    epilog="Exit status: 0 passed; 1 something failed; 2 bad usage or input; 3 incomplete.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}


def _seconds(text: str) -> float:
    if not (match := re.fullmatch(r"(\d*\.?\d+)([smh]?)", text)):
        raise typer.BadParameter(f"{text!r} is not a time. Write 0.5, 90s, 5m or 8h.")
    return float(match[1]) * _SECONDS[match[2]]


def _time(help: str) -> Any:
    return Option(parser=_seconds, metavar="TIME", help=help)


Json = Annotated[bool, Option("--json", help="Print one JSON document, and nothing else.")]
Target = Annotated[
    str, Option(metavar="HOST:PORT", envvar="TRAINRATE_TARGET", help="The coordinator.")
]
DEFAULT_TARGET = "127.0.0.1:50050"


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("trainrate"))
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command(context_settings={"ignore_unknown_options": True})
def run(
    words: Annotated[
        list[str] | None, Argument(metavar="[WORKLOAD|FOLDER]... [-- --PARAMETER VALUE...]")
    ] = None,
    suite: Annotated[
        str, Option(metavar="NAME|FILE", help="quick, classic, all, or a YAML file.")
    ] = "",
    preset: Annotated[str, Option(help="Default: standard on a GPU, tiny on a CPU.")] = "",
    data: Annotated[
        str | None, Option(metavar="PATH", help="A real dataset. Default: synthetic data.")
    ] = None,
    device: Annotated[
        list[str] | None, Option(help="Such as cuda, cuda:0,cuda:1 or cpu. Default: every GPU.")
    ] = None,
    nodes: Annotated[
        list[str] | None, Option(help="Nodes of the coordinator. Default: all.")
    ] = None,
    placement: Annotated[str, Option(help="each, solo, together (DDP) or progression.")] = "",
    precision: Annotated[str | None, Option(help="fp32, tf32, bf16 or fp16.")] = None,
    compile: Annotated[bool, Option("--compile", help="Use torch.compile.")] = False,
    repeat: Annotated[int | None, Option(min=1, max=1000, help="Measure this often.")] = None,
    duration: Annotated[float | None, _time("Measure for this long. Default: 10s.")] = None,
    max_count: Annotated[float | None, Option(help="Stop after this many items.")] = None,
    sample_duration: Annotated[float | None, _time("Length of a window. Default: 0.5s.")] = None,
    warmup: Annotated[float | None, _time("Left out after the first step. Default: 1s.")] = None,
    timeout: Annotated[float | None, _time("Fail a job that takes longer.")] = None,
    seed: Annotated[int | None, Option(min=0, max=2**32 - 1, help="Default: 0.")] = None,
    evaluate: Annotated[bool, Option("--evaluate", help="Add quality on held-out data.")] = False,
    save_checkpoints: Annotated[
        bool, Option("--save-checkpoints", help="Keep the last and the best weights.")
    ] = False,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Write TensorBoard events.")] = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where to save. Default: results/<time>.")
    ] = None,
    resume: Annotated[
        Path | None, Option(metavar="DIR", help="Run what is missing or failed in a saved run.")
    ] = None,
    target: Annotated[
        str, Option(metavar="HOST:PORT", help="A coordinator. Default: run on this machine.")
    ] = "",
    dry_run: Annotated[bool, Option("--dry-run", help="Print the plan and start nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Measure workloads; with none named, the quick suite.

    `trainrate list WORKLOAD` shows the parameters, such as --batch-size 32 or --batch-size auto.
    """
    from trainrate.v1.coordinator_pb2 import CoordinatorServiceRunRequest
    from trainrate.v1.request_pb2 import Options
    from trainrate_services.cli.arguments import complete_request
    from trainrate_services.cli.run import run_and_save

    request = CoordinatorServiceRunRequest(
        preset=preset,
        devices=device,
        nodes=[name for names in nodes or () for name in names.split(",")],
        placement=placement,
        repeat=repeat,
        dry_run=dry_run,
        options=Options(
            duration=duration,
            max_count=max_count,
            sample_duration=sample_duration,
            warmup=warmup,
            timeout=timeout,
            seed=seed,
            data=data,
            evaluate=evaluate or None,
            save_checkpoints=save_checkpoints or None,
        ),
    )
    if precision is not None:
        request.params["precision"] = precision
    if compile:
        request.params["compile"] = True
    folders, notices = complete_request(request, words or [], suite, resume, remote=bool(target))
    raise typer.Exit(
        run_and_save(
            request,
            folders=folders,
            notices=notices,
            target=target,
            out=out or resume,
            replace=resume is not None and out in (None, resume),
            tensorboard=tensorboard,
            as_json=as_json,
        )
    )


@app.command("list")
def list_workloads(
    workload: Annotated[str | None, Argument(metavar="[WORKLOAD|FOLDER]")] = None,
    as_json: Json = False,
) -> None:
    """Show the workloads, or one workload's parameters."""
    from trainrate_services.cli.catalogue import show_catalogue

    show_catalogue(workload, as_json)


@app.command()
def status(
    run_id: Annotated[str, Argument(metavar="[RUN_ID]")] = "",
    target: Target = DEFAULT_TARGET,
    as_json: Json = False,
) -> None:
    """Show a coordinator's runs, or one run."""
    from trainrate_services.cli.remote import show_status

    raise typer.Exit(show_status(target, run_id, as_json))


@app.command()
def cancel(run_id: str, target: Target = DEFAULT_TARGET, as_json: Json = False) -> None:
    """End a run on a coordinator, and keep what has finished."""
    from trainrate_services.cli.remote import cancel_run

    cancel_run(target, run_id, as_json)


@app.command()
def serve(
    service: Annotated[
        str, Argument(metavar="WORKLOAD|FOLDER|coordinator", envvar="TRAINRATE_SERVICE")
    ],
    listen: Annotated[
        str,
        Option(
            metavar="HOST:PORT",
            envvar="TRAINRATE_LISTEN",
            help="Default: 127.0.0.1:50051, or 127.0.0.1:50050 for the coordinator.",
        ),
    ] = "",
    metrics_listen: Annotated[
        str, Option(metavar="HOST:PORT|off", envvar="TRAINRATE_METRICS_LISTEN")
    ] = "127.0.0.1:9400",
    state: Annotated[
        Path, Option(metavar="DIR", envvar="TRAINRATE_STATE", help="For results and checkpoints.")
    ] = Path("~/.local/state/trainrate"),
    node: Annotated[
        str, Option(envvar="TRAINRATE_NODE", help="This machine's name. Default: its host name.")
    ] = "",
    data_root: Annotated[
        Path | None,
        Option(metavar="DIR", envvar="TRAINRATE_DATA_ROOT", help="Read datasets only from here."),
    ] = None,
    worker: Annotated[
        list[str] | None,
        Option(
            metavar="[NODE/]WORKLOAD=HOST:PORT",
            envvar="TRAINRATE_WORKERS",
            help="A running worker. With none, the coordinator starts local processes.",
        ),
    ] = None,
) -> None:
    """Serve one workload, or the coordinator, over gRPC."""
    from trainrate_services.cli.serve import Server

    server = Server(
        listen=listen,
        metrics_listen=metrics_listen,
        state=state.expanduser().resolve(),
        node=node or socket.gethostname(),
        data_root=data_root,
    )
    server.run(service, worker or [])


app.add_typer(data.app, name="data")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="trainrate")
    except (UsageError, JobError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError | BadData) else 1)
