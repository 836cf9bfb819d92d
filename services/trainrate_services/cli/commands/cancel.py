import click
from click import argument

from trainrate_services.cli.options import json_option, target_option


@click.command("cancel")
@argument("run_id")
@target_option
@json_option
def command(run_id: str, target: str, as_json: bool) -> None:
    """End a run on a coordinator, and keep what has finished."""
    from trainrate_services.cli.remote import cancel_run

    cancel_run(target, run_id, as_json)
