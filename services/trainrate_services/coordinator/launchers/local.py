"""Workers as processes of this machine, each started for one job."""

import asyncio
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from trainrate.hardware.devices import DeviceProbe
from trainrate.spec.workload import Workload
from trainrate.v1.workload_pb2 import DescribeRequest, DescribeResponse
from trainrate_services.coordinator.launchers import Unreachable
from trainrate_services.worker.plan import Planner
from trainrate_services.workloads import builtin_workload, workload_names

_EXIT_SECONDS = 10


class LocalLauncher:
    def __init__(
        self,
        node: str,
        state: Path,
        folders: Sequence[Workload] = (),
        data_root: Path | None = None,
    ) -> None:
        """`folders` are the user's own workloads, which hide built-in ones of the same name."""
        self._folders = {workload.name: workload for workload in folders}
        self.nodes = {node: sorted({*workload_names(), *self._folders})}
        self._state = state.resolve()
        self._data_root = data_root
        self._probe = DeviceProbe()

    async def describe(
        self, workload: str, node: str, request: DescribeRequest
    ) -> DescribeResponse:
        planner = Planner(
            workload=self._load(workload),
            node=node,
            probe=self._probe,
            state=self._state,
            data_root=self._data_root,
        )
        return await planner.describe(request)

    @asynccontextmanager
    async def worker(self, workload: str, node: str) -> AsyncIterator[str]:
        with tempfile.TemporaryDirectory(prefix="trainrate-") as private:
            address = f"unix:{private}/worker"
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "trainrate_services.worker"),
                *(self._load(workload).source, address, node, self._state, self._data_root or ""),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                start_new_session=True,  # Ctrl-C is for the command line, which then cancels
            )
            assert process.stdin and process.stdout
            try:
                process.stdin.write(self._probe.to_json().encode() + b"\n")
                while (line := await process.stdout.readline()) != b"serving\n":
                    if not line:
                        raise Unreachable("Its worker did not start. Its error is printed above.")
                yield address
            finally:
                process.stdin.close()
                try:
                    await asyncio.wait_for(process.wait(), _EXIT_SECONDS)
                except TimeoutError:
                    process.kill()

    def _load(self, name: str) -> Workload:
        return self._folders.get(name) or builtin_workload(name)
