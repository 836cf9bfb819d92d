import sys
from typing import Any

import click
from click import argument, option

from trainrate.files.values import expand_home
from trainrate_services.cli import completion
from trainrate_services.cli.options import (
    address_option,
    folder_option,
    json_option,
    percent_option,
    time_option,
)


@click.command(
    "run", cls=completion.WithParameters, context_settings={"ignore_unknown_options": True}
)
@argument(
    "words",
    nargs=-1,
    metavar="[WORKLOAD|FOLDER]... [-- --PARAMETER VALUE...]",
    shell_complete=completion.run_words,
)
@option(
    "--suite",
    default="",
    type=expand_home,
    metavar="NAME|FILE",
    shell_complete=completion.suites,
    help="A set of workloads: quick, acceptance, llm, classic, all, or your YAML file.",
)
@option(
    "--preset",
    default="",
    metavar="NAME",
    shell_complete=completion.presets,
    help="The workloads' size. Default: standard on a GPU, tiny on a CPU.",
)
@option(
    "--data",
    type=expand_home,
    metavar="PATH",
    shell_complete=completion.paths,
    help="A real dataset. Default: synthetic data.",
)
@option(
    "--device",
    multiple=True,
    metavar="NAMES",
    shell_complete=completion.one_of("cuda", "cpu", "xpu", "mps"),
    help="Such as cuda, cuda:0,cuda:1 or cpu. Default: every GPU, or else the CPU.",
)
@option(
    "--nodes",
    multiple=True,
    metavar="LIST",
    help="Hosts, such as 'gpu-[01-64]'. With --target also labels, such as pool=new; default: all.",
)
@option(
    "--placement",
    default="",
    metavar="NAME",
    shell_complete=completion.placements,
    help="each or solo (independent devices); together, per_node or progression (DDP).",
)
@option(
    "--precision",
    metavar="NAME",
    shell_complete=completion.precisions,
    help="fp32, tf32, bf16 or fp16. Default: the preset's.",
)
@option("--compile", is_flag=True, help="Run the models through torch.compile.")
@option("--repeat", type=click.IntRange(1, 1000), metavar="N", help="Measure in N new processes.")
@option(
    "--retests",
    type=click.IntRange(0, 10),
    metavar="N",
    help="Measure a job up to N more times while it leaves a verdict in doubt. Default: 0.",
)
@percent_option(
    "--tolerance", help="Stop once the 95% confidence interval is this narrow. Default: 1%."
)
@time_option("--min-duration", help="Stop no sooner. Default: 5s.")
@time_option("--max-duration", help="Stop no later. Default: 60s.")
@time_option("--duration", help="Instead, measure for this long.")
@option("--max-count", type=float, metavar="N", help="Instead, stop after this many items.")
@time_option("--sample-duration", help="The length of each timed window. Default: 0.5s.")
@time_option("--warmup", help="Minimum warm-up. Default: 1s.")
@time_option(
    "--timeout",
    help="Fail a job that takes longer, set-up included. Default: 30m more than it may measure.",
)
@time_option(
    "--setup-timeout",
    help="The timeout for imports, data loading, compilation and the first steps. Default: 30m.",
)
@time_option(
    "--measure-timeout",
    help="The timeout for all that follows the set-up. Default: none of its own.",
)
@option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    metavar="N",
    help="Seeds weights, shuffling and synthetic data. Default: 0.",
)
@option("--evaluate", is_flag=True, default=None, help="Evaluate on the validation set.")
@option("--save-checkpoints", is_flag=True, default=None, help="Keep the last and best weights.")
@option(
    "--profile",
    is_flag=True,
    default=None,
    help="After measuring, say where a step's time goes, and save a trace for Perfetto.",
)
@option("--tensorboard", is_flag=True, help="Write TensorBoard events.")
@folder_option("--out", help="Where to save. Default: results/<time>.")
@folder_option("--resume", help="Run what is missing or failed in a saved run.")
@address_option(help="A coordinator. Default: run here.")
@option("--slurm", is_flag=True, help="Run on --nodes through Slurm, or in this allocation.")
@option("--partition", metavar="NAME", help="For sbatch. Default: one that the node is in.")
@option("--account", metavar="NAME", help="For sbatch.")
@option("--reservation", metavar="NAME", help="For sbatch.")
@option("--qos", metavar="NAME", help="For sbatch.")
@option(
    "--sbatch-options",
    multiple=True,
    metavar="WORDS",
    help="Any others for sbatch, such as '--time=4:00:00 --nice'.",
)
@option("--drain", is_flag=True, help="Drain each node that fails, with its verdict as the reason.")
@option("--ssh", is_flag=True, help="Run on --nodes through ssh.")
@option(
    "--ssh-options", multiple=True, metavar="WORDS", help="For ssh, such as '-l ubuntu -J gateway'."
)
@option(
    "--remote-command",
    metavar="COMMAND",
    help="How a node's shell runs trainrate. Default: this installation; over ssh, PATH first.",
)
@time_option(
    "--start-timeout",
    help="Give up a node that has not started. Default: 30m in Slurm's queue, 2m over ssh.",
)
@option(
    "--baseline",
    default="",
    type=expand_home,
    metavar="PATH",
    shell_complete=completion.paths,
    help="Pass or fail each node against this earlier run.",
)
@percent_option(
    "--fail-below", help="With --baseline, fail a node that is slower by more. Default: 3%."
)
@option("--dry-run", is_flag=True, help="Print the plan and start nothing.")
@json_option
def command(**options: Any) -> None:
    """Measure workloads; with none named, the quick suite.

    `trainrate list WORKLOAD` shows the parameters, such as --batch-size 32 or --batch-size auto.
    A TIME is 0.5, 90s, 5m or 8h. A PERCENT is 3% or 0.03.
    """
    from trainrate_services.cli.commands.run.start import start

    *_, status = start(**options)
    sys.exit(status)
