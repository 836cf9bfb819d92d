import sys
from typing import Any

import click
from click import argument, option

from trainrate.analysis.policy import POLICY
from trainrate_services.cli import completion
from trainrate_services.cli.commands import measure, run
from trainrate_services.cli.options import (
    folder_option,
    html_option,
    json_option,
    junit_option,
    markdown_option,
    percent_option,
)

SIDE_FORMS = """\
A SIDE is any of these, or several in one pair of quotes:
  .                     this environment, as it is
  venvs/old             a venv, a conda environment's folder or a Python interpreter
  pytorch:2.11          a Docker image; without a tag, write image:NAME
  OMP_NUM_THREADS=1     an environment variable, whose name is in capitals
  --precision bf16      flags and parameters, also as batch_size=64
                        A COMMAND gets them as further arguments, and all that follows a --
  workdir:../main       the folder in which a COMMAND runs"""
#: What a side may set for itself, besides parameters.
SETTINGS = ("preset", "data", "placement", "precision", "compile", "seed")
FOR_SCRIPTS = ("items_per_step", "unit")
_TIMING = (
    *("tolerance", "min_duration", "max_duration", "duration", "max_count"),
    *("sample_duration", "warmup", "timeout", "setup_timeout", "measure_timeout"),
)


class _WithCommand(completion.WithParameters):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """After `--` comes a command, unless it is parameters, as for `run`."""
        end = args.index("--") if "--" in args else len(args)
        has_command = args[end + 1 :] and not args[end + 1].startswith("-")
        if args[end:] == ["--"] and not ctx.resilient_parsing:
            raise click.UsageError("Name a command after --, such as python train.py.", ctx)
        rest = super().parse_args(ctx, args[:end] if has_command else args)
        ctx.params["script"] = tuple(args[end + 1 :]) if has_command else ()
        return rest


@click.command(
    "ab",
    cls=_WithCommand,
    context_settings={"ignore_unknown_options": True},
    epilog=f"\b\n{SIDE_FORMS}",
)
@argument(
    "words",
    nargs=-1,
    metavar="[WORKLOAD|FOLDER]... [-- COMMAND...]",
    shell_complete=completion.run_words,
)
@option(
    "--base",
    required=True,
    metavar="SIDE",
    shell_complete=completion.paths,
    help="What to compare with.",
)
@option(
    "--new", required=True, metavar="SIDE", shell_complete=completion.paths, help="What to judge."
)
@percent_option(
    "--fail-below",
    default=f"{POLICY.paired_loss:.1%}",
    show_default=True,
    help="Exit 1 if the new side is slower by more than this. A pass rules out twice as much.",
)
@option(
    "--max-pairs",
    type=click.IntRange(int(POLICY.pairs_to_pass), 1000),
    default=int(POLICY.most_pairs),
    show_default=True,
    metavar="N",
    help="Give up after so many pairs.",
)
@option(
    "--allow-different-work",
    is_flag=True,
    help="Give a ratio even where a workload's revision or unit differs.",
)
@option(
    "--device",
    multiple=True,
    metavar="NAME",
    shell_complete=completion.one_of("cuda:0", "cpu", "xpu:0", "mps"),
    help="For workloads. Default: the first GPU, or else the CPU; all for distributed ones.",
)
@option(
    "--docker-options",
    default="",
    metavar="WORDS",
    help="For an image's `docker run`, such as '-v /data:/data'.",
)
@folder_option("--out", help="Where to save the runs base and new. Default: results/<time>.")
@json_option
@markdown_option
@junit_option
@html_option
def command(**options: Any) -> None:
    """Compare two environments, images or settings, taking turns.

    It alternates them on one device, on workloads, a --suite (default: quick) or your own COMMAND,
    until the pairs decide. It exits 0 for a pass, 1 for a loss, and 3 if they do not decide.
    """
    from trainrate_services.cli.commands.ab.main import ab

    sys.exit(ab(**options))


command.params += [p for p in run.command.params if p.name in ("suite", *SETTINGS, *_TIMING)]
command.params += [p for p in measure.command.params if p.name in FOR_SCRIPTS]
