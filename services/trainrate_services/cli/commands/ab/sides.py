"""Reads a SIDE: an environment or an image, variables, and arguments."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from trainrate.errors import UsageError
from trainrate.files.values import expand_home
from trainrate.results.masking import mask
from trainrate_services.cli.commands.ab import SIDE_FORMS
from trainrate_services.cli.commands.measure.words import shown

_VARIABLE = re.compile(r"([A-Z_][A-Z0-9_]*)=(.*)", re.S)
_PARAMETER = re.compile(r"\+*[a-z][\w.-]*=.*", re.S)
_FLAG = re.compile(r"--?[A-Za-z]")
_IMAGE = re.compile(r"[a-z0-9][\w./:@-]*")
_TAGGED = re.compile(r"[a-z0-9][\w./:-]*(:\w[\w.-]*|@sha256:[0-9a-f]{64})")


@dataclass
class Side:
    #: `base` or `new`.
    name: str
    python: Path | None = None
    image: str = ""
    workdir: Path | None = None
    variables: dict[str, str] = field(default_factory=dict)
    arguments: list[str] = field(default_factory=list)
    #: As it was typed, with secrets masked.
    label: str = ""


def is_python(word: str) -> bool:
    return bool(re.fullmatch(r"python[\d.]*[a-z]?", Path(word).name))


def read_side(name: str, text: str) -> Side:
    side = Side(name)
    try:
        words = shlex.split(text)
        side.label = shown(words) or "."
        end = words.index("--") if "--" in words else len(words)
        for word in words[:end]:
            _take(side, word)
        side.arguments += words[end + 1 :]
    except ValueError as error:
        raise UsageError(f"--{name}: {mask(str(error)).rstrip('.')}.\n\n{SIDE_FORMS}") from None
    return side


def _take(side: Side, word: str) -> None:
    flag = next(filter(_FLAG.match, reversed(side.arguments)), "")
    variable, path = _VARIABLE.fullmatch(word), Path(expand_home(word))
    awaits_value = flag and side.arguments[-1] == flag and "=" not in flag
    if (awaits_value and variable) or (flag and _is_environment(path)):
        raise ValueError(
            f"{shown([word])} may be a value of {flag}. Put it before the flags, or if it is "
            "one, put -- before them"
        )
    if variable:
        if variable[1] in side.variables:
            raise ValueError(f"{variable[1]} is set twice")
        side.variables[variable[1]] = expand_home(variable[2])
    elif word.startswith("workdir:"):
        _take_workdir(side, word.removeprefix("workdir:"))
    elif word.startswith(("image:", "docker://")):
        _take_environment(side, image=re.sub("^(image:|docker://)", "", word))
    elif flag or _FLAG.match(word) or _PARAMETER.fullmatch(word):
        side.arguments.append(word)
    elif _TAGGED.fullmatch(word):
        if os.path.lexists(path):
            raise ValueError(f"{word} may be a path or an image. Write ./{word} or image:{word}")
        _take_environment(side, image=word)
    elif word != ".":
        _take_environment(side, python=_interpreter(word, path))


def _take_workdir(side: Side, folder: str) -> None:
    if side.workdir:
        raise ValueError("It has two working directories")
    side.workdir = Path(expand_home(folder)).resolve()
    if not (folder and side.workdir.is_dir()):
        raise ValueError(f"workdir:{folder} names no folder")


def _take_environment(side: Side, python: Path | None = None, image: str = "") -> None:
    if side.python or side.image:
        raise ValueError("It names two environments. Give one interpreter, folder or image")
    if not (python or _IMAGE.fullmatch(image)):
        raise ValueError(f"{image!r} is not the name of an image")
    side.python, side.image = python, image


def _is_environment(path: Path) -> bool:
    return any(os.path.lexists(path / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def _interpreter(word: str, path: Path) -> Path:
    """Its last link is not followed, since that would lead out of a venv."""
    is_folder = bool(word) and os.path.isdir(path)  # noqa: PTH112 (Path's raises for a long name)
    for candidate in (path / "bin/python", path / "bin/python3") if is_folder else (path,):
        spelled = str(candidate) if "/" not in word and not is_folder else candidate.absolute()
        if is_python(candidate.name) and (found := shutil.which(spelled)):
            return Path(found).parent.resolve() / candidate.name
    if is_folder:
        raise ValueError(f"{word} is no Python environment, as it has no bin/python that runs")
    if os.path.lexists(path):
        raise ValueError(f"{word} is not a Python interpreter that runs")
    raise ValueError(f"{word} does not exist" if "/" in word else f"{word!r} is none of these")
