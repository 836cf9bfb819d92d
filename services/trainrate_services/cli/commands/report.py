import gc
import sys
from pathlib import Path
from typing import Literal

import click
from click import argument, option

from trainrate_services.cli.options import PATH, json_option


@click.command("report")
@argument("paths", nargs=-1, required=True, metavar="PATH...")
@option("--weights", type=PATH, metavar="FILE", help="JSON or YAML. Default: the run's own.")
@option("--penalize-variance", is_flag=True, help="Score each mean less its standard deviation.")
@option("--price", multiple=True, type=float, metavar="N", help="Once for each PATH, in order.")
@option(
    "--formula",
    type=click.Choice(["trainrate", "milabench"]),
    default="trainrate",
    show_default=True,
    help="trainrate scores a typical device; milabench adds up a machine's.",
)
@option("--html", metavar="FILE", help="Write one self-contained page.")
@option("--csv", is_flag=False, flag_value="-", metavar="[FILE]", help="Write or print CSV.")
@option("--markdown", is_flag=False, flag_value="-", metavar="[FILE]", help="Write or print it.")
@option("--target", default="", metavar="HOST:PORT", help="A coordinator; PATH may be a run id.")
@json_option
def command(
    paths: tuple[str, ...],
    weights: Path | None,
    penalize_variance: bool,
    price: tuple[float, ...],
    formula: Literal["trainrate", "milabench"],
    target: str,
    as_json: bool,
    **outputs: str | None,
) -> None:
    """Score results; with several paths, rank them on the work that they share.

    A PATH is a file, a folder or an archive, from trainrate, milarun or milabench.
    """
    # Nearly all that this makes lives to its end, and looking for garbage took a fifth of its time.
    gc.disable()
    click.get_current_context().call_on_close(gc.enable)
    click.get_current_context().call_on_close(gc.freeze)
    from trainrate.analysis.score import Formula
    from trainrate_services.cli.report.main import report

    wanted = {kind: place for kind, place in outputs.items() if place is not None}
    sys.exit(
        report(
            paths,
            target=target,
            formula=Formula(formula, penalize_variance),
            weights_file=weights,
            prices=price,
            outputs=wanted | ({"json": "-"} if as_json else {}),
        )
    )
