"""Starts trainrate for a side: with its Python and variables, here or in its image."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainrate.errors import UsageError
from trainrate.results.masking import mask
from trainrate_services.cli.commands.ab.docker import check_image, docker_run
from trainrate_services.cli.commands.ab.lending import lend, own_source
from trainrate_services.cli.commands.ab.sides import Side, is_python

# Where an image sees the packages that it borrows. Their own paths might hide the image's.
_HOST = Path("/trainrate-host")
_LOG_LINES = 12
# A user's script must not see what is lent, so for `measure` that is not on PYTHONPATH.
_START = "import sys; sys.path[:0] = {!r}; from trainrate_services.cli.main import main; main()"


@dataclass(frozen=True)
class Installation:
    """What probe.py prints."""

    executable: str
    prefix: str
    abi: str
    python_path: str
    has_torch: bool
    has_trainrate: bool
    packages: dict[str, str]


def tail(log: str) -> str:
    return mask("\n".join(log.strip().splitlines()[-_LOG_LINES:]))


class Environment:
    def __init__(
        self, side: Side, scratch: Path, script: Sequence[str], docker_options: Sequence[str]
    ) -> None:
        """Refuses a side that cannot train. Without a `script`, it is for workloads."""
        self.side, self.folder = side, scratch / side.name
        self.folder.mkdir()
        self.workdir = side.workdir or Path.cwd()
        #: Whether it uses this installation's trainrate.
        self.borrows = False
        self._is_for_script, self._docker_options = bool(script), docker_options
        self._variables = dict(side.variables)
        self._volumes = {f"{path}:{path}" for path in (self.folder, self.workdir)}
        if side.image:
            check_image(side.image)
        elif side.python:
            self._activate(side.python)
        #: None if only running the script can tell which Python it uses.
        self.installation = self._probe(script)
        if self.installation and (side.image or (side.python and not script)):
            self._provide_trainrate(self.installation)

    def mount(self, path: Path) -> None:
        if path.exists() and not path.resolve().is_relative_to(self.workdir):
            self._volumes.add(f"{path.absolute()}:{path.absolute()}:ro")

    def trainrate(self, *words: str) -> dict[str, Any]:
        """The arguments of `subprocess.Popen`."""
        python = sys.executable
        if self.installation and (self.side.image or not self._is_for_script):
            python = self.installation.executable
        first = [str(self.folder / "lent")] if self.borrows else []
        return self._call(python, "-P", "-c", _START.format(first), *words)

    def which(self, program: str) -> str | None:
        path = self._variables.get("PATH")
        return shutil.which(self.workdir / program if "/" in program else program, path=path)

    def _call(self, program: str, *words: str) -> dict[str, Any]:
        if not self.side.image:
            variables = os.environ | self._variables
            own = {"args": [program, *words], "env": variables, "cwd": self.workdir}
        else:
            docker = docker_run(self.folder, self.workdir, sorted(self._volumes), self._variables)
            docker += [*self._docker_options, f"--entrypoint={program}", self.side.image]
            own = {"args": [*docker, *words]}
        return own | {"stdin": subprocess.DEVNULL}

    def _activate(self, python: Path) -> None:
        """As `activate` does. Scripts stand in for `python`, which beside it may be another."""
        (shims := self.folder / "bin").mkdir()
        for shim in (shims / "python", shims / "python3"):
            shim.write_text(f'#!/bin/sh\nexec {shlex.quote(str(python))} "$@"\n')
            shim.chmod(0o700)
        rest = self._variables.get("PATH", os.environ.get("PATH", os.defpath))
        self._variables["PATH"] = os.pathsep.join([str(shims), str(python.parent), rest])
        for name, mark in (("VIRTUAL_ENV", "pyvenv.cfg"), ("CONDA_PREFIX", "conda-meta")):
            if (python.parents[1] / mark).exists():
                self._variables.setdefault(name, str(python.parents[1]))

    def _probe(self, script: Sequence[str]) -> Installation | None:
        side, source = self.side, Path(__file__).with_name("probe.py").read_text()
        is_known = side.image or side.python or not script
        pythons = ["python", "python3"] if side.image else [str(side.python or sys.executable)]
        if not is_known:
            names = [script[0]] if is_python(script[0]) else ["python", "python3"]
            pythons = list(filter(None, map(self.which, names)))
        problem = ""
        for python in pythons:
            try:
                done = _capture(self._call(python, "-c", source))
                found = Installation(**json.loads(done.stdout.splitlines()[-1]))
            except OSError as error:
                problem = str(error.strerror)
            except (ValueError, TypeError, IndexError):
                problem = tail(done.stderr)
            else:
                if not found.has_torch and (is_known or is_python(script[0])):
                    raise self.refusal(f"It has no torch. {self._advice(found, 'torch')}")
                return found
        if is_known:
            raise self.refusal(f"Its Python does not run: {problem}")
        return None

    def _provide_trainrate(self, found: Installation) -> None:
        if found.has_trainrate:
            return
        if found.abi != sys.implementation.cache_tag:
            raise self.refusal(
                f"It has no trainrate, and cannot borrow this one, which is built for "
                f"{sys.implementation.cache_tag} and not for {found.abi}. trainrate needs Python "
                f"3.11 or later. {self._advice(found, own_source())}"
            )
        self.borrows, lent = True, self.folder / "lent"
        sources = lend(lent, found.packages, _HOST if self.side.image else Path("/"))
        self._volumes |= {f"{path}:{_HOST}{path}:ro" for path in sources}
        if not self._is_for_script:  # for the worker and its children
            folders = filter(None, [str(lent), found.python_path])
            self._variables["PYTHONPATH"] = os.pathsep.join(folders)

    def _advice(self, found: Installation, package: str) -> str:
        pin = [f"torch=={found.packages['torch']}"] if "torch" in found.packages else []
        command = shlex.join([found.executable, "-m", "pip", "install", package, *pin])
        return f"{'Add to the image: RUN' if self.side.image else 'Run:'} {command}"

    def output_of(self, *words: str) -> str:
        """Of a trainrate command that prints a document. It may exit 1 with one."""
        done = _capture(self.trainrate(*words))
        if done.returncode in (0, 1) and done.stdout.strip():
            return done.stdout
        problem = tail(done.stderr.rpartition("\nError: ")[2].removeprefix("Error: "))
        if self.borrows and self.installation and done.returncode != 2:
            advice = self._advice(self.installation, own_source())
            problem = f"{tail(done.stderr)}\nIt needs its own trainrate. {advice}"
        raise self.refusal(problem)

    def refusal(self, problem: str) -> UsageError:
        return UsageError(f"--{self.side.name} {self.side.label}: {problem}")


def _capture(call: dict[str, Any]) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(**call, capture_output=True, text=True, errors="replace")
