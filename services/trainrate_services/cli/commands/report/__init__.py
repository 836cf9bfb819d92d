import sys
from pathlib import Path
from typing import Literal

import click
from click import argument, option

from trainrate_services.cli import completion
from trainrate_services.cli.memory import pause_garbage_collection
from trainrate_services.cli.options import PATH, json_option, source_target_option


@click.command("report")
@argument("paths", nargs=-1, required=True, metavar="PATH...", shell_complete=completion.paths)
@option(
    "--weights",
    type=PATH,
    metavar="FILE",
    help="Each workload's weight in the score, as JSON or YAML. Default: the run's own.",
)
@option("--penalize-variance", is_flag=True, help="Score each mean minus its standard deviation.")
@option(
    "--price",
    multiple=True,
    metavar="N",
    help="The price of one whole machine, or none. Once for each PATH, in order.",
)
@option(
    "--formula",
    type=click.Choice(["trainrate", "milabench"]),
    default="trainrate",
    show_default=True,
    help="trainrate scores a typical device; milabench adds up a machine's.",
)
@option(
    "--html", metavar="FILE", shell_complete=completion.paths, help="Write one self-contained page."
)
@option(
    "--csv",
    is_flag=False,
    flag_value="-",
    metavar="[FILE]",
    shell_complete=completion.paths,
    help="Write the table as CSV; without FILE, print it.",
)
@option(
    "--markdown",
    is_flag=False,
    flag_value="-",
    metavar="[FILE]",
    shell_complete=completion.paths,
    help="Write the report as Markdown; without FILE, print it.",
)
@source_target_option
@json_option
def command(
    paths: tuple[str, ...],
    weights: Path | None,
    penalize_variance: bool,
    price: tuple[str, ...],
    formula: Literal["trainrate", "milabench"],
    target: str,
    as_json: bool,
    **outputs: str | None,
) -> None:
    """Score results, rank machines, or write a page to forward.

    A PATH is a file, a folder or an archive, from trainrate, milarun or milabench. Given several,
    it says which machine is fastest, and which does most for the money and for the energy.
    """
    pause_garbage_collection()
    from trainrate.analysis.score import Formula
    from trainrate_services.cli.commands.report.main import report

    wanted = {kind: file for kind, file in outputs.items() if file is not None}
    wanted |= {"json": "-"} if as_json else {}
    sys.exit(report(paths, target, Formula(formula, penalize_variance), weights, price, wanted))
