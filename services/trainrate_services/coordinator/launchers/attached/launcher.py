"""Starts each node's server when it is first needed, and keeps it until the run ends."""

import asyncio
import os
import re
import secrets
import shlex
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trainrate.errors import JobError, UsageError
from trainrate.hardware.devices import DeviceProbe
from trainrate.results.failures import terminated
from trainrate.rpc.token import TOKEN_VARIABLE, use_token
from trainrate.rpc.transport import tls_problem
from trainrate.spec.workload import Workload
from trainrate.v1.result_pb2 import Device
from trainrate.v1.workload_pb2 import DescribeRequest, DescribeResponse
from trainrate_services.coordinator.launchers import Launcher, Nodes, Part, Unreachable, Worker
from trainrate_services.coordinator.launchers.agents import describe_at
from trainrate_services.coordinator.launchers.attached.server import SAME_VERSION, Server
from trainrate_services.worker.attached import ABANDONED, SILENCE_SECONDS, TERMINATED, Settings
from trainrate_services.worker.plan import Planner
from trainrate_services.worker.planners import node_workloads

# Neither ssh nor Slurm can take such a name for an option, a user or a file.
_NODE_NAME = re.compile(r"\w[\w.:-]{0,252}", re.ASCII)
_NO_COMMAND = (126, 127)


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What the command line gives either launcher."""

    #: A shell command that runs trainrate on a node. Empty for the launcher's default.
    command: str
    start_seconds: float
    #: As the request names them.
    devices: Sequence[str]
    folders: Sequence[Workload]
    out: Path
    #: A folder that only this user can read. It is removed even if this process is killed.
    private: Path
    tell: Callable[[str], None]


class AttachedLauncher(Launcher):
    # `why_lost` knows sooner.
    reconnect_seconds = 2.0 * SILENCE_SECONDS
    #: What a shell in the private folder does if this process is killed.
    _after_kill = ":"
    _to_let_calls_through: str

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._workloads = {each.name: each for each in node_workloads(setup.folders)}
        self._token = secrets.token_hex(32)
        use_token(self._token)
        self._environment = {k: v for k, v in os.environ.items() if k != TOKEN_VARIABLE}
        self._guard: asyncio.subprocess.Process | None = None
        self._servers: dict[str, Server] = {}
        self._starts: dict[str, asyncio.Task[Server]] = {}
        self._losses: dict[str, asyncio.Task[JobError]] = {}

    async def select(self, terms: Sequence[str]) -> Nodes:
        for name in terms:
            if not _NODE_NAME.fullmatch(name):
                raise UsageError(
                    f"{name!r} is not a host name. Give --nodes a list such as 'gpu-[01-64]'."
                    + " Name the user with --ssh-options '-l USER'." * ("@" in name)
                )
        # The servers get a moment to clean up by themselves.
        script = f'trap "" HUP INT TERM; read -r never; sleep 5; {self._after_kill}; rm -rf "$1"'
        self._guard = self._guard or await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", script, "trainrate-guard", self._setup.private),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.DEVNULL,
            cwd=self._setup.private,
            env=self._environment,
            start_new_session=True,
        )
        return dict.fromkeys(terms, tuple(self._workloads))

    async def start(self, part: Part) -> Worker:
        server = await self._server(part.request.node)
        if lost := await self._loss(server):
            raise lost
        options = part.request.options
        if (options.save_checkpoints or options.profile) and not server.greeting.sees_out:
            files = "checkpoints" if options.save_checkpoints else "trace"
            raise Unreachable(
                f"It cannot write to {self._setup.out}, so its {files} would be lost. Choose "
                "an --out on a file system that it shares.",
                "write_failed",
            )
        return Worker(server.address, server.greeting.host)

    async def adopt(self, part: Part) -> Worker:
        raise Unreachable("Its server ended with its client. Run it again.", inconclusive=True)

    async def why_lost(self, part: Part) -> JobError | None:
        return await self._loss(self._servers[part.request.node])

    async def close(self) -> None:
        await asyncio.gather(*map(self._stop, list(self._starts)))
        if self._guard:
            with suppress(ProcessLookupError):
                self._guard.kill()
            await self._guard.wait()

    @abstractmethod
    async def _launch(self, node: str) -> Server:
        """With `_spawn` and `_greet`."""

    async def _loss(self, server: Server) -> JobError | None:
        if await server.answers():
            return None
        if server.node not in self._losses:
            self._losses[server.node] = asyncio.create_task(self._explain(server))
        return await asyncio.shield(self._losses[server.node])

    async def _explain(self, server: Server) -> JobError:
        """Why it has ended. By itself, a server's end is nothing against its node."""
        said = f" ({server.errors})" if server.errors else ""
        if server.status == TERMINATED:
            return terminated("Its server")
        if server.status == ABANDONED:
            return Unreachable(
                f"Its server heard nothing from this command for {SILENCE_SECONDS} s, and ended. "
                "One of them was suspended or cut off. Run it again.",
                inconclusive=True,
            )
        if server.is_serving:
            message = f"Its server exited with status {server.status}. Run it again.{said}"
            return Unreachable(message, inconclusive=True)
        if server.status in _NO_COMMAND:
            return Unreachable(
                "trainrate was not found there. Install it, or name it, as in --remote-command "
                f"/opt/venv/bin/trainrate. A non-interactive shell may have another PATH.{said}",
                "missing_dependency",
            )
        if "No such option" in server.errors and "--attached" in server.errors:
            message = f"It has an earlier version of trainrate. {SAME_VERSION}"
            return Unreachable(message, "missing_dependency")
        why = server.errors or f"It exited with status {server.status}. Check --remote-command."
        return Unreachable(f"Its server did not start: {why}", "unsupported")

    def _begin(self, node: str) -> asyncio.Task[Server]:
        async def launch() -> Server:
            try:
                return await self._launch(node)
            except Exception:
                await self._free(node)
                raise

        if node not in self._starts:
            self._starts[node] = asyncio.create_task(launch())
        return self._starts[node]

    async def _server(self, node: str) -> Server:
        """A node that has failed to start is not tried again."""
        return await asyncio.shield(self._begin(node))

    async def _stop(self, node: str) -> None:
        for tasks in (self._starts, self._losses):
            if task := tasks.pop(node, None):
                task.cancel()
                await asyncio.gather(task, return_exceptions=True)
        await self._free(node)

    async def _free(self, node: str) -> None:
        if server := self._servers.get(node):
            await server.stop()

    async def _spawn(self, node: str, command: Sequence[str], env: Mapping[str, str]) -> Server:
        self._servers[node] = await Server.spawn(node, command, env)
        return self._servers[node]

    def _script(self, default_command: Sequence[str]) -> str:
        """The shell stays, to turn a signal into an exit status, but outlasts Slurm's SIGTERM."""
        command = self._setup.command or shlex.join(default_command)
        return f"trap : TERM; {command} serve node --attached; exit $?"

    async def _greet(self, server: Server, scratch: str, host: str = "") -> None:
        setup = self._setup
        settings = Settings(
            token=self._token,
            node=server.node,
            host=host,
            scratch=scratch,
            cwd=str(Path.cwd()),
            out=str(setup.out.resolve()),
            folders=[workload.source for workload in setup.folders],
        )
        if not await server.greet(settings):
            raise await self._explain(server)

    async def _describe_there(
        self, server: Server, request: DescribeRequest, workload: str = ""
    ) -> DescribeResponse:
        try:
            return await describe_at(server.address, workload, request)
        except Unreachable:
            raise await self._loss(server) or Unreachable(
                await tls_problem("Its server", server.address)
                or f"Its server runs, but calls do not reach it. {self._to_let_calls_through}",
                inconclusive=True,
            ) from None

    async def _describe_here(
        self, workload: str, node: str, request: DescribeRequest, devices: Sequence[Device]
    ) -> DescribeResponse:
        planner = Planner(
            workload=self._workloads[workload],
            node=node,
            probe=DeviceProbe(devices),
            state=self._setup.out,
            elsewhere=True,
        )
        return await planner.describe(request)


def new_scratch() -> str:
    """The name of a folder on a node. It is short, as it may hold a socket."""
    return f"/tmp/trainrate-{secrets.token_hex(8)}"
