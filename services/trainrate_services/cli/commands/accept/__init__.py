import sys
from pathlib import Path
from typing import Any

import click
from click import argument, option

from trainrate.files.values import expand_home
from trainrate_services.cli import completion
from trainrate_services.cli.commands import run
from trainrate_services.cli.options import (
    PATH,
    expect_option,
    junit_option,
    markdown_option,
    time_option,
)

_AS_IN_RUN = (
    *("device", "nodes", "target", "baseline", "fail_below", "out", "resume", "dry_run", "as_json"),
    *("slurm", "partition", "account", "reservation", "qos", "sbatch_options", "drain"),
    *("ssh", "ssh_options", "remote_command", "start_timeout"),
    *("preset", "tolerance", "min_duration", "max_duration", "duration"),
    *("timeout", "setup_timeout", "measure_timeout"),
)


@click.command("accept")
@argument("words", nargs=-1, metavar="[WORKLOAD|FOLDER]...", shell_complete=completion.run_words)
@option(
    "--suite",
    default="",
    type=expand_home,
    metavar="NAME|FILE",
    shell_complete=completion.suites,
    help="The load: a built-in suite, your YAML file or a saved run's folder. Default: acceptance.",
)
@expect_option
@option(
    "--write-expect",
    type=PATH,
    metavar="FILE",
    help="Write a file for --expect from the nodes that pass.",
)
@time_option("--burn-in", help="End with this much training and matmul on all devices at once.")
@option(
    "--interfaces",
    metavar="NAMES",
    help="The rails for the fabric test, such as mlx5_0,mlx5_1. Default: each GPU's nearest NIC.",
)
@option(
    "--topology",
    type=PATH,
    metavar="FILE",
    help="Maps nodes to leaf switches for the fabric test, as Slurm's topology.conf does.",
)
@option("--kibibytes", type=int, metavar="N", help="The size of its transfers. Default: automatic.")
@option("--no-fabric", is_flag=True, help="Do not test the network between the nodes.")
@option(
    "--retests",
    type=click.IntRange(0, 10),
    metavar="N",
    help="Measure a job up to N more times while it leaves a verdict in doubt. Default: 2.",
)
@option("--html", type=PATH, metavar="FILE", help="Write a page to send to the vendor.")
@markdown_option
@junit_option
def command(
    expect: Path | None,
    write_expect: Path | None,
    burn_in: float | None,
    **options: Any,
) -> None:
    """Accept or reject nodes, and say what to do about each.

    It checks inventory and health before and after a load, speed against floors, peers and any
    baseline, results bit for bit, and the network between the nodes. It exits with the worst
    verdict: 0 pass, 1 fail, 3 inconclusive. A TIME is 90s, 5m or 8h.
    """
    from trainrate_services.cli.commands.accept.main import accept

    sys.exit(accept(expect, write_expect, burn_in, options))


command.params += [
    param for name in _AS_IN_RUN for param in run.command.params if param.name == name
]
