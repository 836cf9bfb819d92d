"""`trainrate measure`: from its options to a saved run and its exit status."""

import asyncio
import math
import socket
import sys
import time
from pathlib import Path
from typing import Any

from trainrate.analysis.findings import counted
from trainrate.errors import UsageError
from trainrate.results.place import Place, set_place
from trainrate.results.runs import to_json
from trainrate.results.saved import RUN_FILE
from trainrate.results.scripts import run_of
from trainrate.timing.limits import Limits
from trainrate.v1.request_pb2 import Options
from trainrate.v1.result_pb2 import Result, State
from trainrate_services.cli.commands.measure.outcome import conclude, notices, why_no_step
from trainrate_services.cli.commands.measure.session import Session
from trainrate_services.cli.commands.measure.tally import Tally
from trainrate_services.cli.commands.measure.words import (
    check_command,
    printable,
    script_name,
    shown,
)
from trainrate_services.cli.commands.run.client import stopped_by_signals
from trainrate_services.cli.commands.run.folder import RunFolder
from trainrate_services.cli.escaping import plain
from trainrate_services.cli.tables import print_run
from trainrate_services.cli.terminal import number
from trainrate_services.worker.options import LARGEST_COUNT, resolve_options, timer_limits

_SECONDS_BETWEEN_LINES = 5
_EXIT_STATUS = {State.STATE_SUCCEEDED: 0, State.STATE_FAILED: 1, State.STATE_CANCELLED: 3}


def measure(
    *,
    words: tuple[str, ...],
    name: str | None,
    items_per_step: float | None,
    unit: str | None,
    out: Path | None,
    as_json: bool,
    **given: Any,
) -> int:
    check_command(words)
    if items_per_step is not None and not 0 < items_per_step <= LARGEST_COUNT:
        raise UsageError(f"--items-per-step must be a number above 0, not {items_per_step:g}.")
    options = resolve_options(Options(**given))
    result = Result(
        workload="script",
        name=printable(name or script_name(words)),
        unit=printable(unit or "samples"),
        options=options,
    )
    result.software.command = shown(words)
    result.started.GetCurrentTime()
    set_place(result, Place.on(socket.gethostname()))
    if out and (out / RUN_FILE).exists():
        raise UsageError(f"{out} holds a run. Choose another --out.")
    folder = RunFolder(out, replace=False, tensorboard=False)
    with folder.claimed():
        tally = Tally(Limits(**timer_limits(options)), items_per_step)  # type: ignore[arg-type]
        session = Session(
            result,
            tally,
            trace=folder.path / "files" / "trace.json.gz",
            on_window=_Progress(tally, result.unit).show,
            on_silence=lambda: _tell(f"trainrate: no step yet. {why_no_step(session.happened())}"),
        )
        asyncio.run(_run(session, words, as_json))
        run = run_of(conclude(session), list(notices(session)))
        folder.save(run)
    _tell(_ending(session))
    for notice in run.notices:
        _tell(f"Note: {notice}")
    if as_json:
        print(to_json(run))
    else:
        print_run(run, {})
    if folder.error:
        _tell(f"\nError: cannot save in {folder.path}: {folder.error}.")
        return 1
    _tell(f"\nSaved in {folder.path}.")
    return _EXIT_STATUS[run.state]


async def _run(session: Session, words: tuple[str, ...], as_json: bool) -> None:
    with stopped_by_signals(hang_up=True) as interrupted:
        await session.run(words, interrupted, as_json=as_json)


def _ending(session: Session) -> str:
    steps = counted(session.tally.steps, "step")
    if session.ranks.are_stopping or session.status is None:
        return f"\ntrainrate ended the script after {steps}."
    return f"\nThe command ended with status {session.status} after {steps}."


class _Progress:
    """Plain lines, since the script's own output shares the terminal."""

    def __init__(self, tally: Tally, unit: str) -> None:
        self._tally, self._unit = tally, unit
        self._next_line = -math.inf

    def show(self) -> None:
        timer, now = self._tally.timer, time.monotonic()
        window = timer.windows[-1]
        if now >= self._next_line and not window.warmup:
            self._next_line = now + _SECONDS_BETWEEN_LINES
            unit = "steps" if self._tally.uncounted else self._unit
            rate = number(window.items / window.seconds)
            _tell(f"trainrate: {timer.progress:.0%}, {rate} {unit}/s")


def _tell(message: str) -> None:
    print(plain(message), file=sys.stderr, flush=True)
