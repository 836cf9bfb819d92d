"""Options and types that several commands share."""

import re
from pathlib import Path
from typing import Any

import click

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}


class _HomePath(click.Path):
    """Expands `~`, which a shell leaves alone in `--out=~/results` and in variables."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return super().convert(Path(value).expanduser(), param, ctx)
        except RuntimeError:
            self.fail(f"{value} starts with the home of an unknown user.", param, ctx)


PATH = _HomePath(path_type=Path, readable=False)


def address(text: str) -> str:
    if match := re.fullmatch(r"(?:https?|grpcs?)://(.*?)/?", text):
        raise ValueError(f"Leave the scheme out: {match[1]}")
    return text


json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document, and nothing else."
)
target_option = click.option(
    "--target",
    default="127.0.0.1:50050",
    type=address,
    metavar="HOST:PORT",
    show_default=True,
    help="The coordinator to ask.",
)
source_target_option = click.option(
    "--target",
    default="",
    type=address,
    metavar="HOST:PORT",
    help="A coordinator, so that a run's id can stand for a path.",
)


def share(text: str) -> float:
    if not (match := re.fullmatch(r"(\d*\.?\d+)(%?)", text)):
        raise ValueError(f"{text!r} is not a share. Write 3% or 0.03.")
    value = float(match[1]) / (100 if match[2] else 1)
    if value >= 1:
        raise ValueError(f"{text!r} is 100% or more. Write 3% or 0.03.")
    return value


def seconds(text: str) -> float:
    if not (match := re.fullmatch(r"(\d*\.?\d+)([smh]?)", text)):
        raise ValueError(f"{text!r} is not a time. Write 0.5, 90s, 5m or 8h.")
    return float(match[1]) * _SECONDS[match[2]]
