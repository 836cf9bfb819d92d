"""What the command line says before it runs."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from trainrate.errors import UsageError
from trainrate.results.masking import MASK, mask_variable
from trainrate_services.worker.process import redact

_LAUNCHERS = ("torch.distributed.", "accelerate.")
_PYTHON = re.compile(r"python[\d.]*t?")
# Short options may be joined, as in -uI.
_WITHOUT_HOOKS = re.compile(r"-[bBdiOPqsuvx]*([IES])[a-zA-Z]*")


def check_command(words: Sequence[str]) -> None:
    if not words:
        raise UsageError("Name the command to measure: trainrate measure -- python train.py")
    program = words[0]
    if not shutil.which(program):
        remedy = "Check its name and PATH."
        if program.endswith((".py", ".sh")):
            remedy = f"Write: {'python' if program.endswith('.py') else 'bash'} {program}"
        elif "=" in program:
            remedy = "Set variables before `trainrate`, or begin the command with env."
        elif " " in program:
            remedy = "Give the command's words apart, with no quotes around them all."
        raise UsageError(f"{shown([program])} is no program that can be run. {remedy}")
    if _PYTHON.fullmatch(Path(program).name):
        options = takewhile(lambda word: word.startswith("-") and word != "-m", words[1:])
        if found := next(filter(None, map(_WITHOUT_HOOKS.fullmatch, options)), None):
            raise UsageError(
                f"python -{found[1]} does not load trainrate's hooks, which come as a "
                f"sitecustomize on PYTHONPATH. Leave -{found[1]} out."
            )


def script_name(words: Sequence[str]) -> str:
    """The same whatever the interpreter, the launcher, the folder and the arguments."""
    for before, word in zip(["", *words], words, strict=False):
        if before == "-c":  # a shell's command, or Python's code
            return script_name(["script", *word.split()])
        if before in ("-m", "--module") and not word.startswith((*_LAUNCHERS, "-")):
            return word
        if word.endswith((".py", ".sh")) and not word.startswith("-"):
            return Path(word).stem
    return Path(words[0]).name


def shown(words: Sequence[str]) -> str:
    """As for a shell, with secrets masked."""
    masked = []
    for before, word in zip(["", *words], map(printable, words), strict=False):
        name, equals, value = word.partition("=")
        if before.startswith("-") and "=" not in before and _is_secret(before, word):
            word = MASK
        elif equals and _is_secret(name, value):
            word = f"{name}={MASK}"
        masked.append(redact(word))
    return shlex.join(masked)


def _is_secret(option: str, value: str) -> bool:
    name = "_" + option.replace("-", "_").replace(".", "_")
    return not value.startswith("--") and mask_variable(name, value) == MASK


def printable(word: str) -> str:
    return os.fsencode(word).decode(errors="backslashreplace")
