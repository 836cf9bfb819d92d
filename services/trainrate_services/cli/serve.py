"""`trainrate serve`: what the containers run."""

import asyncio
import logging
import re
import signal
from contextlib import AbstractAsyncContextManager, AsyncExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from prometheus_client import CollectorRegistry

from trainrate.errors import UsageError
from trainrate.hardware.devices import DeviceProbe
from trainrate.rpc.metrics import exporting
from trainrate_services.cli.lookup import find_workload
from trainrate_services.coordinator.launchers.addresses import AddressLauncher
from trainrate_services.coordinator.launchers.local import LocalLauncher
from trainrate_services.coordinator.runs import Runs
from trainrate_services.coordinator.service import serving_coordinator
from trainrate_services.coordinator.store import Store
from trainrate_services.worker.jobs import Jobs
from trainrate_services.worker.plan import Planner
from trainrate_services.worker.service import serving_worker

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Server:
    listen: str
    metrics_listen: str
    state: Path
    node: str
    data_root: Path | None

    def run(self, service: str, workers: list[str]) -> None:
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
        if self.listen and not re.fullmatch(r".+:\d{1,5}", self.listen):
            raise UsageError(
                f"--listen must be HOST:PORT, such as 0.0.0.0:50051, not {self.listen}."
            )
        if service == "coordinator":
            asyncio.run(self._coordinate(workers))
        elif workers:
            raise UsageError("--worker is for the coordinator. Leave it out.")
        else:
            asyncio.run(self._work(service))

    async def _work(self, word: str) -> None:
        planner = Planner(
            workload=find_workload(word),
            node=self.node,
            probe=DeviceProbe(),
            state=self.state,
            data_root=self.data_root,
        )
        jobs, address = Jobs(planner), self.listen or "127.0.0.1:50051"
        name = planner.workload.name
        await self._until_stopped(name, serving_worker(jobs, address), jobs.metrics.registry)

    async def _coordinate(self, workers: list[str]) -> None:
        launcher = (
            AddressLauncher(workers, self.node)
            if workers
            else LocalLauncher(self.node, self.state, data_root=self.data_root)
        )
        try:
            self.state.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"--state {self.state} cannot be made: {error.strerror}.") from None
        with closing(Store(self.state / "results.db")) as store:
            runs, address = Runs(launcher, store), self.listen or "127.0.0.1:50050"
            await self._until_stopped(
                "coordinator", serving_coordinator(runs, address), runs.registry
            )

    async def _until_stopped(
        self, name: str, server: AbstractAsyncContextManager[int], registry: CollectorRegistry
    ) -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with AsyncExitStack() as stack:
            ports = f"port {await stack.enter_async_context(server)}"
            if self.metrics_listen != "off":
                metrics_port = stack.enter_context(exporting(self.metrics_listen, registry))
                ports += f", metrics on port {metrics_port}"
            log.info("Serving %s on %s", name, ports)
            await stop.wait()
