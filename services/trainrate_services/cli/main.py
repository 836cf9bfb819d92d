"""The `trainrate` program: gathers the commands, and turns errors into exit statuses."""

import importlib
import io
import pkgutil
import sys

import click

from trainrate.errors import BadData, JobError, UsageError
from trainrate_services.cli import commands


@click.group(
    epilog="Exit status: 0 passed; 1 something failed; 2 bad usage or input; 3 incomplete.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="trainrate")
def app() -> None:
    """Measure how fast machines train neural networks."""


for module in pkgutil.iter_modules(commands.__path__):
    app.add_command(importlib.import_module(f"{commands.__name__}.{module.name}").command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="trainrate")
    except (UsageError, JobError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError | BadData) else 1)
