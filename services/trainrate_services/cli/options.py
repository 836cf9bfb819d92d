"""Options and types that several commands share."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import click

from trainrate.files.values import expand_home, fraction, seconds


class _HomePath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if (path := expand_home(str(value))).startswith("~"):
            self.fail(f"{value} starts with the home of an unknown user.", param, ctx)
        return super().convert(Path(path), param, ctx)


PATH = _HomePath(path_type=Path, readable=False)


def address(text: str) -> str:
    if match := re.fullmatch(r"(?:https?|grpcs?)://(.*?)/?", text):
        raise ValueError(f"Leave the scheme out: {match[1]}")
    return text


time_option = partial(click.option, type=seconds, metavar="TIME")
percent_option = partial(click.option, type=fraction, metavar="PERCENT")
folder_option = partial(click.option, type=PATH, metavar="DIR")
address_option = partial(click.option, "--target", type=address, metavar="HOST:PORT", default="")
expect_option = click.option(
    "--expect",
    type=PATH,
    metavar="FILE",
    help="What was ordered: GPUs, memory, links and versions.",
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document, and nothing else."
)
file_option = partial(click.option, type=PATH, metavar="FILE")
markdown_option = file_option("--markdown", help="Write the verdict for a pull request.")
junit_option = file_option("--junit", help="Write the verdict as JUnit XML.")
html_option = file_option("--html", help="Write the verdict as one self-contained page.")
target_option = address_option(
    default="127.0.0.1:50050", show_default=True, help="The coordinator to ask."
)
results_option = folder_option(
    "--results", help="A folder of saved runs, instead of a coordinator."
)
source_target_option = address_option(
    help="A coordinator, so that a run's id can stand for a path."
)


def folder_or_target(results: Path | None, target: str, default: Path | None = None) -> Path | str:
    """With neither flag it is the folder `default` if that exists, and else the default target."""
    source = click.get_current_context().get_parameter_source("target")
    if source == click.core.ParameterSource.DEFAULT:
        return results or (default if default and default.is_dir() else target)
    if results:
        raise click.UsageError("Give either --target or --results.")
    return target
