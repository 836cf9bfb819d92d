"""The commands and their options. The work is done in the modules beside this one."""

import io
import socket
import sys
from pathlib import Path
from typing import Any

import click
from click import argument, option

from trainrate.errors import BadData, JobError, UsageError
from trainrate_services.cli import data
from trainrate_services.cli.options import PATH, json_option, seconds, target_option


@click.group(
    epilog="Exit status: 0 passed; 1 something failed; 2 bad usage or input; 3 incomplete.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="trainrate")
def app() -> None:
    """Measure how fast machines train neural networks."""


@app.command(context_settings={"ignore_unknown_options": True})
@argument("words", nargs=-1, metavar="[WORKLOAD|FOLDER]... [-- --PARAMETER VALUE...]")
@option("--suite", default="", metavar="NAME|FILE", help="quick, classic, all, or a YAML file.")
@option("--preset", default="", help="Default: standard on a GPU, tiny on a CPU.")
@option("--data", metavar="PATH", help="A real dataset. Default: synthetic data.")
@option("--device", multiple=True, help="Such as cuda, cuda:0,cuda:1 or cpu. Default: every GPU.")
@option("--nodes", multiple=True, help="Some of the coordinator's nodes. Default: all.")
@option("--placement", default="", help="each, solo, together (DDP) or progression.")
@option("--precision", help="fp32, tf32, bf16 or fp16.")
@option("--compile", is_flag=True, help="Use torch.compile.")
@option("--repeat", type=click.IntRange(1, 1000), metavar="N", help="Measure this many times.")
@option("--duration", type=seconds, metavar="TIME", help="Measure for this long. Default: 10s.")
@option("--max-count", type=float, metavar="N", help="Stop after this many items.")
@option("--sample-duration", type=seconds, metavar="TIME", help="A window. Default: 0.5s.")
@option("--warmup", type=seconds, metavar="TIME", help="Not measured. Default: 1s.")
@option("--timeout", type=seconds, metavar="TIME", help="Fail a job that takes longer.")
@option("--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", help="Default: 0.")
@option("--evaluate", is_flag=True, default=None, help="Add quality figures on held-out data.")
@option("--save-checkpoints", is_flag=True, default=None, help="Keep the last and best weights.")
@option("--tensorboard", is_flag=True, help="Write TensorBoard events.")
@option("--out", type=PATH, metavar="DIR", help="Where to save. Default: results/<time>.")
@option("--resume", type=PATH, metavar="DIR", help="Run what is missing or failed in a saved run.")
@option("--target", default="", metavar="HOST:PORT", help="A coordinator. Default: run here.")
@option("--dry-run", is_flag=True, help="Print the plan and start nothing.")
@json_option
def run(
    words: tuple[str, ...],
    suite: str,
    preset: str,
    device: tuple[str, ...],
    nodes: tuple[str, ...],
    placement: str,
    precision: str | None,
    compile: bool,
    repeat: int | None,
    tensorboard: bool,
    out: Path | None,
    resume: Path | None,
    target: str,
    dry_run: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure workloads; with none named, the quick suite.

    `trainrate list WORKLOAD` shows the parameters, such as --batch-size 32 or --batch-size auto.
    A TIME is 0.5, 90s, 5m or 8h.
    """
    from trainrate.v1.coordinator_pb2 import CoordinatorServiceRunRequest
    from trainrate.v1.request_pb2 import Options
    from trainrate_services.cli.arguments import complete_request
    from trainrate_services.cli.run import run_and_save

    request = CoordinatorServiceRunRequest(
        preset=preset,
        devices=device,
        nodes=[name for names in nodes for name in names.split(",")],
        placement=placement,
        repeat=repeat,
        dry_run=dry_run,
        options=Options(**options),
    )
    if precision is not None:
        request.params["precision"] = precision
    if compile:
        request.params["compile"] = True
    folders, notices = complete_request(request, list(words), suite, resume, remote=bool(target))
    sys.exit(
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
@argument("workload", required=False, metavar="[WORKLOAD|FOLDER]")
@json_option
def list_workloads(workload: str | None, as_json: bool) -> None:
    """Show the workloads, or one workload's parameters."""
    from trainrate_services.cli.catalogue import show_catalogue

    show_catalogue(workload, as_json)


@app.command()
@argument("run_id", default="")
@target_option
@json_option
def status(run_id: str, target: str, as_json: bool) -> None:
    """Show a coordinator's runs, or one run."""
    from trainrate_services.cli.remote import show_status

    sys.exit(show_status(target, run_id, as_json))


@app.command()
@argument("run_id")
@target_option
@json_option
def cancel(run_id: str, target: str, as_json: bool) -> None:
    """End a run on a coordinator, and keep what has finished."""
    from trainrate_services.cli.remote import cancel_run

    cancel_run(target, run_id, as_json)


@app.command(context_settings={"auto_envvar_prefix": "TRAINRATE"})
@argument("service", metavar="WORKLOAD|FOLDER|coordinator", envvar="TRAINRATE_SERVICE")
@option(
    "--listen",
    default="",
    metavar="HOST:PORT",
    help="Default: 127.0.0.1:50051; the coordinator 50050.",
)
@option("--metrics-listen", default="127.0.0.1:9400", metavar="HOST:PORT|off", show_default=True)
@option("--state", type=PATH, default="~/.local/state/trainrate", metavar="DIR", show_default=True)
@option("--node", default="", help="This machine's name. Default: its host name.")
@option("--data-root", type=PATH, metavar="DIR", help="Read datasets only from here.")
@option(
    "--worker",
    "workers",
    multiple=True,
    metavar="[NODE/]WORKLOAD=HOST:PORT",
    help="A running worker. With none, the coordinator starts local processes.",
)
def serve(
    service: str,
    listen: str,
    metrics_listen: str,
    state: Path,
    node: str,
    data_root: Path | None,
    workers: tuple[str, ...],
) -> None:
    """Serve one workload, or the coordinator, over gRPC.

    Results and checkpoints go below --state. Each option has a variable, such as TRAINRATE_LISTEN.
    """
    from trainrate_services.cli.serve import Server

    server = Server(
        listen=listen,
        metrics_listen=metrics_listen,
        state=state.expanduser().resolve(),
        node=node or socket.gethostname(),
        data_root=data_root,
    )
    server.run(service, list(workers))


app.add_command(data.app)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="trainrate")
    except (UsageError, JobError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError | BadData) else 1)
