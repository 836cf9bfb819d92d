"""`trainrate run`: one path, whether the coordinator is elsewhere or in this process."""

import asyncio
import shlex
import signal
import socket
import sys
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import AsyncExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import grpc

from trainrate.errors import JobError, UsageError
from trainrate.results.partial import SAVE_SECONDS, PartialResults
from trainrate.results.runs import ENDED, to_json
from trainrate.results.upgrade import upgrade_result, upgrade_run
from trainrate.rpc.live import finishes_before
from trainrate.rpc.scratch import scratch_folder
from trainrate.spec.workload import Workload
from trainrate.v1 import coordinator_pb2 as pb
from trainrate.v1.event_pb2 import Event
from trainrate.v1.result_pb2 import Run, State
from trainrate_services.cli.commands.run.cluster import Cluster
from trainrate_services.cli.commands.run.display import Display
from trainrate_services.cli.commands.run.folder import RunFolder
from trainrate_services.cli.commands.run.verdicts import conclude
from trainrate_services.cli.escaping import plain
from trainrate_services.cli.remote import Stub, calling, exit_status_of, fetch_status
from trainrate_services.cli.tables import print_plan, print_run
from trainrate_services.coordinator.acceptance import is_acceptance
from trainrate_services.coordinator.launchers import Launcher
from trainrate_services.coordinator.launchers.local import LocalLauncher
from trainrate_services.coordinator.runs import Runs
from trainrate_services.coordinator.service import serving_coordinator
from trainrate_services.coordinator.store import Store
from trainrate_services.worker.dependencies import require_torch

if TYPE_CHECKING:
    from trainrate_services.cli.commands.run.baseline import BaselineGate

# Long enough for a pod to move to another node with its volume.
_RESTART_SECONDS = 300


def run_and_save(
    request: pb.CoordinatorServiceRunRequest,
    folder: RunFolder,
    *,
    folders: list[Workload],
    notices: list[str],
    target: str,
    cluster: Cluster | None,
    gate: "BaselineGate | None",
    as_json: bool,
) -> tuple[Run, int]:
    """With the exit status."""

    def make_launcher(private: Path) -> Launcher:
        if not cluster:
            return _local_launcher(folder.path, folders)
        devices = request.devices or request.custom_suite.devices
        return cluster.launcher(
            devices=devices, folders=folders, out=folder.path, private=private, tell=_tell
        )

    async def call() -> Run:
        async with AsyncExitStack() as stack:
            stop = stack.enter_context(stopped_by_signals(hang_up=not target))
            address, launcher = target, None
            if not target:  # a coordinator on a socket that only this user can reach
                private = Path(stack.enter_context(scratch_folder()))
                address, launcher = f"unix:{private}/coordinator", make_launcher(private)
                runs = Runs(launcher, Store(None))
                await stack.enter_async_context(serving_coordinator(runs, address))
            stub = await stack.enter_async_context(calling(address))
            client = _Client(stub, target, folder, notices, stop, launcher if cluster else None)
            return await client.run(request)

    with nullcontext() if request.dry_run else folder.claimed():
        run = asyncio.run(call())
        if gate and not request.dry_run:
            gate.judge(run)
            folder.save(run)
    if as_json:
        print(to_json(run))
    elif request.dry_run:
        print_plan(run)
    elif not is_acceptance(request):
        print_run(run, {}, verdicts=not gate)
    if request.dry_run:
        return run, int(any(result.HasField("failure") for result in run.results))
    if gate or is_acceptance(request):
        status = conclude(run, gate, stderr=as_json)
    else:
        status = exit_status_of(run, has_baseline=False)
    if folder.error:
        _tell(f"\nError: cannot save in {folder.path}: {folder.error}.")
        return run, 1
    _tell(f"\nSaved in {folder.path}.")
    if run.state != State.STATE_SUCCEEDED:
        own = [workload.source for workload in folders]
        verb = "accept" if is_acceptance(request) else "run"
        words = [verb, "--resume", str(folder.path), *own, *(cluster.flags if cluster else ())]
        _tell(f"To run the rest: {_command(target, *words)}")
    return run, status


@contextmanager
def stopped_by_signals(*, hang_up: bool) -> Iterator[asyncio.Event]:
    """Only Ctrl-C escalates, since shells and schedulers send their signals more than once.

    Without `hang_up`, under nohup, and for the saving and printing after this, SIGHUP is ignored.
    """
    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def on_signal() -> None:
        if not stop.is_set():
            _tell("\nCancelling. Ctrl-C again leaves at once.")
            stop.set()
            loop.remove_signal_handler(signal.SIGINT)
            signal.signal(signal.SIGINT, signal.SIG_DFL)

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, on_signal)
    if signal.signal(signal.SIGHUP, signal.SIG_IGN) != signal.SIG_IGN and hang_up:
        loop.add_signal_handler(signal.SIGHUP, on_signal)
    try:
        yield stop
    finally:
        loop.remove_signal_handler(signal.SIGHUP)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)


def _local_launcher(state: Path, folders: list[Workload]) -> Launcher:
    try:
        require_torch()
    except JobError as error:
        raise UsageError(str(error)) from None
    return LocalLauncher(socket.gethostname(), state, folders, durable=False)


def _command(target: str, *words: str) -> str:
    return shlex.join(["trainrate", *words, *(["--target", target] if target else [])])


def _tell(message: str) -> None:
    print(plain(message), file=sys.stderr, flush=True)


@dataclass
class _Client:
    _stub: Stub
    _target: str
    _folder: RunFolder
    _notices: list[str]
    _interrupted: asyncio.Event
    #: That of --slurm or --ssh.
    _cluster: Launcher | None
    _run: Run = field(default_factory=Run)
    _partial: PartialResults = field(default_factory=PartialResults)
    _has_changed: bool = False

    async def run(self, request: pb.CoordinatorServiceRunRequest) -> Run:
        responses = aiter(self._stub.Run(request))
        planning = asyncio.ensure_future(anext(responses))
        if self._cluster and not await finishes_before(planning, self._interrupted):
            raise click.Abort  # a host may keep it waiting for minutes
        first = await planning
        if first.HasField("plan"):
            self._adopt(upgrade_run(first.plan))
            if self._cluster:
                self._cluster.preview(self._run)
        else:
            self._adopt((await fetch_status(self._stub, first.event.run_id)).run)
        if is_acceptance(request) and not self._run.suite.HasField("acceptance"):
            if not request.dry_run:
                await self._stub.Cancel(pb.CoordinatorServiceCancelRequest(run_id=self._run.run_id))
            raise UsageError(
                f"The coordinator at {self._target} is of a release that makes no acceptance "
                "tests. Upgrade it and its workers."
            )
        for notice in self._run.notices:
            _tell(f"Note: {notice}")
        if request.retests and not self._run.suite.retests:
            _tell("Warning: this coordinator's release makes no retests. Upgrade it.")
        if request.dry_run:
            return self._run
        self._save()
        if self._target:
            _tell(f"Run {self._run.run_id} on {self._target}")
        if self._folder.error:
            _tell(f"Warning: cannot save in {self._folder.path}: {self._folder.error}.")
        cancelling = asyncio.create_task(self._cancel_on_interrupt())
        saving = asyncio.create_task(self._save_changes())
        try:
            await self._follow(responses)
            await self._refresh(self._run.run_id)
        except grpc.aio.AioRpcError as error:
            status = _command(self._target, "status", self._run.run_id)
            self._save()
            _tell(f"Lost the coordinator ({error.details()}). Try `{status}`.")
        finally:
            cancelling.cancel()
            saving.cancel()
        return self._partial.snapshot(self._run)

    async def _follow(self, responses: AsyncIterator[pb.CoordinatorServiceRunResponse]) -> None:
        """Shows each result once, even if the coordinator restarts and repeats them."""
        display, ended = Display(self._run), set[int]()
        with display.showing():
            async for event in self._events(responses):
                self._has_changed = True
                result = self._run.results[event.index]
                if event.HasField("progress"):
                    self._partial.take(event.progress)
                elif event.HasField("started") and result.state not in ENDED:
                    self._run.state = result.state = State.STATE_RUNNING
                    result.started.CopyFrom(event.started)
                elif event.HasField("result"):
                    self._partial.end(event.index, upgrade_result(event.result))
                    result.CopyFrom(event.result)
                    if event.index in ended:
                        continue
                    ended.add(event.index)
                    if not self._folder.is_busy:
                        self._save()
                display.show(event)

    async def _events(self, stream: AsyncIterable[Any]) -> AsyncIterator[Event]:
        while True:
            try:
                async for response in stream:
                    event = response.event
                    if max(event.index, event.progress.index) >= len(self._run.results):
                        await self._refresh(self._run.run_id)  # retests have been added
                    yield event
                return
            except grpc.aio.AioRpcError as error:
                if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
                    raise
            _tell(f"The coordinator is out of reach. Waiting up to {_RESTART_SECONDS} s for it.")
            await asyncio.sleep(1)
            listing = pb.ListRunsRequest(limit=1)
            await self._stub.ListRuns(listing, timeout=_RESTART_SECONDS, wait_for_ready=True)
            stream = self._stub.Watch(pb.CoordinatorServiceWatchRequest(run_id=self._run.run_id))

    async def _refresh(self, run_id: str) -> None:
        self._adopt((await fetch_status(self._stub, run_id)).run)
        self._save()

    def _adopt(self, run: Run) -> None:
        self._run.CopyFrom(run)
        self._run.notices.extend(self._notices)

    def _save(self, *, with_csv: bool = True) -> None:
        self._has_changed = False
        self._folder.save(self._partial.snapshot(self._run), with_csv=with_csv)

    async def _save_changes(self) -> None:
        """So that a kill or a power cut costs only the last few seconds."""
        while True:
            await asyncio.sleep(SAVE_SECONDS)
            if self._has_changed and not self._folder.is_busy:
                self._save(with_csv=False)

    async def _cancel_on_interrupt(self) -> None:
        await self._interrupted.wait()
        with suppress(grpc.aio.AioRpcError):  # then the stream breaks too, and says why
            request = pb.CoordinatorServiceCancelRequest(run_id=self._run.run_id)
            await self._stub.Cancel(request, wait_for_ready=True)
