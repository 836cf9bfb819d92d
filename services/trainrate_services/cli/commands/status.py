import sys

import click
from click import argument

from trainrate_services.cli.options import json_option, target_option


@click.command("status")
@argument("run_id", default="")
@target_option
@json_option
def command(run_id: str, target: str, as_json: bool) -> None:
    """Show a coordinator's runs, or one run's results so far.

    With RUN_ID, the exit status is that run's: 3 until it has ended.
    """
    from trainrate_services.cli.remote import show_status

    sys.exit(show_status(target, run_id, as_json))
