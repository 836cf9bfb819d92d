import sys
from pathlib import Path

import click
from click import argument, option

from trainrate.analysis.policy import POLICY
from trainrate.files.values import fraction
from trainrate_services.cli import completion
from trainrate_services.cli.memory import pause_garbage_collection
from trainrate_services.cli.options import (
    html_option,
    json_option,
    junit_option,
    markdown_option,
    source_target_option,
)


@click.command("compare")
@argument("base", shell_complete=completion.paths)
@argument("new", shell_complete=completion.paths)
@option(
    "--fail-below",
    type=fraction,
    metavar="PERCENT",
    help="Exit 1 if NEW is slower by more than this, such as 3%.",
)
@option(
    "--noise",
    type=fraction,
    default=f"{POLICY.run_noise:.0%}",
    show_default=True,
    metavar="PERCENT",
    help="The floor on run-to-run noise: the standard deviation of the ratio of unchanged runs.",
)
@option(
    "--allow-different-work",
    is_flag=True,
    help="Give a ratio even where parameters, precision, data or revision differ.",
)
@source_target_option
@json_option
@markdown_option
@junit_option
@html_option
def command(
    base: str,
    new: str,
    fail_below: float | None,
    noise: float,
    allow_different_work: bool,
    target: str,
    as_json: bool,
    **paths: Path | None,
) -> None:
    """Say whether NEW is faster than BASE, slower, or the same.

    Each is a file, a folder or an archive, from trainrate, milarun or milabench.
    """
    from trainrate.analysis.comparison import Rules
    from trainrate_services.cli.commands.compare.output import show_comparison
    from trainrate_services.cli.summary import SummaryFiles

    pause_garbage_collection()
    rules = Rules(fail_below, noise, allow_different_work)
    files = SummaryFiles.take(paths)
    sys.exit(show_comparison(base, new, rules, files, target=target, as_json=as_json))
