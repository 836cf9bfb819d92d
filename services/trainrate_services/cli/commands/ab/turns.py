"""Lets the sides take turns until the pairs decide, and saves each as a run."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from trainrate.analysis.comparison import Rules
from trainrate.analysis.findings import Finding
from trainrate.analysis.pairs import PairedComparison, compare_pairs
from trainrate.results.place import Place
from trainrate.results.runs import conclude, new_run, read_run, state_name
from trainrate.results.saved import RUN_FILE
from trainrate.results.work import work_name
from trainrate.v1.result_pb2 import Result, Run, State
from trainrate_services.cli.commands.ab.environment import tail
from trainrate_services.cli.commands.ab.jobs import Job, Plan
from trainrate_services.cli.commands.run.folder import RunFolder
from trainrate_services.cli.escaping import plain
from trainrate_services.cli.terminal import amount


def tell(message: str) -> None:
    print(plain(message), file=sys.stderr, flush=True)


class Record:
    """What one side has measured."""

    def __init__(self, plan: Plan, folder: RunFolder) -> None:
        self.plan, self.folder, self.run = plan, folder, new_run([], plan.notices)
        self.run.suite.CopyFrom(plan.suite)
        #: The jobs of this pair that are still to come. A saved run shows them as cancelled.
        self.waiting: list[Job] = []

    def results(self, pair: int) -> list[Result]:
        planned = Run(results=[result for job in self.waiting for result in job.planned]).results
        for result in planned:
            result.repeat = pair
        return [*self.run.results, *planned]

    def save(self, pair: int) -> None:
        run = Run()
        run.CopyFrom(self.run)
        run.results.extend(self.results(pair)[len(run.results) :])
        run.suite.repeat = pair + 1
        conclude(run)
        if self.waiting and run.state == State.STATE_SUCCEEDED:
            run.state = State.STATE_CANCELLED
        if run.results:
            self.folder.save(run)


class Turns:
    def __init__(self, records: Sequence[Record], logs: Path) -> None:
        self._records, self._logs = records, logs
        self._process: subprocess.Popen[bytes] | None = None
        self._is_interrupted = False

    def alternate(self, rules: Rules, most_pairs: int) -> PairedComparison:
        numbers = list(range(len(self._records[0].plan.jobs)))
        with self._stopped_by_signals():
            for pair in range(most_pairs):
                numbers = self._take_pair(pair, numbers)
                base, new = (record.results(pair) for record in self._records)
                found = compare_pairs(base, new, rules)
                if self._is_interrupted or not found.is_open:
                    break
        if self._is_interrupted:
            found.comparison.doubts.append(Finding(Place(), "It was interrupted."))
        elif found.is_open:
            message = (
                f"{most_pairs} pairs did not decide at a limit of {rules.limit * 100:g}%. Use a "
                "quieter machine, or raise --fail-below, --max-pairs or --min-duration."
            )
            found.comparison.doubts.append(Finding(Place(), message))
        return found

    def _take_pair(self, pair: int, numbers: list[int]) -> list[int]:
        """Returns the jobs that worked on both sides."""
        for record in self._records:
            record.waiting = [record.plan.jobs[number] for number in numbers]
            record.save(pair)
        working = []
        for number in numbers:
            # ABBA, which cancels a steady drift; and every other workload begins with B.
            order = self._records[:: -1 if (pair + number) % 2 else 1]
            worked = [self._take_turn(record, pair, number) for record in order]
            if all(worked):
                working.append(number)
        return working

    def _take_turn(self, record: Record, pair: int, number: int) -> bool:
        results = [] if self._is_interrupted else self._measure(record, pair, number)
        for result in results:
            result.repeat = pair
            side, rate = record.plan.environment.side.name, result.rate.value
            outcome = f"{amount(rate)} {result.unit}/s" if rate else state_name(result.state)
            tell(f"pair {pair + 1}  {side:4}  {work_name(result)}  {outcome}")
        if results:
            record.run.results.extend(results)
            record.waiting.pop(0)
            record.save(pair)
        return bool(results) and all(result.HasField("rate") for result in results)

    def _measure(self, record: Record, pair: int, number: int) -> list[Result]:
        environment, job = record.plan.environment, record.plan.jobs[number]
        out = environment.folder / f"{pair}-{number}"
        words = [str(pair + 1), environment.side.name, *(r.name for r in job.planned[:1])]
        log = self._logs / (re.sub(r"[^\w-]+", "_", "-".join(words))[:200] + ".log")
        self._logs.mkdir(exist_ok=True)
        with log.open("wb") as file:
            call = environment.trainrate(job.command, "--out", str(out), *job.arguments)
            # In a session of its own, so that it gets one signal, and that from here.
            self._process = subprocess.Popen(
                **call, stdout=file, stderr=file, start_new_session=True
            )
            if self._is_interrupted:
                self._process.terminate()
            status = self._process.wait()
        if not (out / RUN_FILE).exists():
            if self._is_interrupted:
                return []
            problem = tail(log.read_text(errors="replace"))
            raise environment.refusal(f"It exited {status} with no result:\n{problem}")
        run = read_run(out / RUN_FILE)
        if not job.planned:
            record.run.suite.CopyFrom(run.suite)
        for result in run.results:
            _check_environment(record.plan, result)
            if result.HasField("failure"):
                tell(f"{tail(result.failure.log)}\nAll its output is in {log}.".lstrip())
        return list(run.results)

    @contextmanager
    def _stopped_by_signals(self) -> Iterator[None]:
        def stop(*_: object) -> None:
            if not self._is_interrupted:
                self._is_interrupted = True
                signal.signal(signal.SIGINT, signal.SIG_DFL)
                if self._process:
                    self._process.terminate()
                with suppress(OSError):  # not print, which this may have interrupted
                    os.write(2, b"\nCancelling. Ctrl-C again leaves at once.\n")

        numbers = [signal.SIGINT, signal.SIGTERM]
        numbers += [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)
        before = {number: signal.signal(number, stop) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def _check_environment(plan: Plan, result: Result) -> None:
    """A script may activate another environment, and both sides would then be the same."""
    side, found = plan.environment.side, plan.environment.installation
    prefix = result.software.prefix
    if side.python and found and prefix and Path(prefix).resolve() != Path(found.prefix).resolve():
        raise plan.environment.refusal(
            f"It trained in {prefix}, and not in {found.prefix}. The command must start `python` "
            "by that name, and activate no environment of its own."
        )
