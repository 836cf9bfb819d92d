import sys
from typing import Any

import click
from click import argument, option

from trainrate_services.cli.commands import run

_AS_IN_RUN = (
    *("tolerance", "min_duration", "max_duration", "duration", "max_count", "sample_duration"),
    *("warmup", "timeout", "setup_timeout", "measure_timeout", "out", "as_json"),
)


@click.command("measure", context_settings={"allow_interspersed_args": False})
@argument("words", nargs=-1, metavar="-- COMMAND...")
@option("--name", metavar="NAME", help="What `compare` matches it by. Default: the script's name.")
@option(
    "--items-per-step",
    type=float,
    metavar="N",
    help="The items of one optimizer step in one rank. Default: the DataLoader's samples.",
)
@option("--unit", metavar="NAME", help="What an item is, such as tokens. Default: samples.")
@option("--profile", is_flag=True, help="Afterwards, record a few steps with torch.profiler.")
def command(**options: Any) -> None:
    """Measure a training script of your own, unmodified.

    As in `trainrate measure -- python train.py`, or with torchrun, accelerate or a shell script.
    It ends the script once the rate has settled. A TIME is 0.5, 90s or 5m. A PERCENT is 3% or 0.03.
    """
    from trainrate_services.cli.commands.measure.main import measure

    sys.exit(measure(**options))


command.params += [
    param for name in _AS_IN_RUN for param in run.command.params if param.name == name
]
