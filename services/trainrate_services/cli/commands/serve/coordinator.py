"""`trainrate serve coordinator`."""

import asyncio
import importlib.util
import logging
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from trainrate.errors import UsageError
from trainrate.spec.workload import Workload
from trainrate_services.cli.commands.serve.server import Server, workloads_in
from trainrate_services.coordinator.database import StoreError
from trainrate_services.coordinator.launchers import Launcher
from trainrate_services.coordinator.launchers.addresses import AddressLauncher
from trainrate_services.coordinator.launchers.local import LocalLauncher
from trainrate_services.coordinator.runs import Runs
from trainrate_services.coordinator.service import serving_coordinator
from trainrate_services.coordinator.store import Store


class CoordinatorServer(Server):
    def run(self) -> None:
        if self.exit_when_idle is not None:
            raise UsageError("--exit-when-idle is for a worker. Leave it out.")
        try:
            asyncio.run(self._coordinate())
        except StoreError as error:  # at start-up; later ones are answered to the caller
            raise UsageError(str(error)) from None

    async def _launcher(self) -> Launcher:
        if self.kubernetes and self.workers:
            raise UsageError("Give --kubernetes or --worker, not both.")
        if self.kubernetes and self.agents:
            raise UsageError("Give --kubernetes or --agent, not both.")
        if self.workers or self.agents:  # they describe their own workloads
            launcher = AddressLauncher(self.workers, self.node, self.agents)
            launcher.check_agents()
            return launcher
        folders = workloads_in(self.workload_dir)
        if self.kubernetes:
            return await _kubernetes_launcher(self.kubernetes, folders)
        return LocalLauncher(self.node, self.state, folders, self.data_root)

    async def _coordinate(self) -> None:
        launcher = await self._launcher()
        try:
            self.state.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"--state {self.state} cannot be made: {error.strerror}.") from None
        with closing(Store(self.state / "results.db")) as store:
            runs = Runs(launcher, store, max_nodes=self.max_nodes, data_root=self.data_root)
            server = serving_coordinator(runs, self.listen or "127.0.0.1:50050")
            await self._until_stopped("coordinator", server, runs.registry, runs.scrape_targets)


async def _kubernetes_launcher(settings: Path, folders: Sequence[Workload]) -> Launcher:
    if not importlib.util.find_spec("lightkube"):
        raise UsageError("--kubernetes needs lightkube. Run: pip install 'trainrate[kubernetes]'")
    from trainrate_services.coordinator.launchers.kubernetes.launcher import KubernetesLauncher
    from trainrate_services.coordinator.launchers.kubernetes.settings import read_settings

    logging.getLogger("httpx2").setLevel(logging.WARNING)  # or every call would be logged
    return await KubernetesLauncher.connect(read_settings(settings), folders)
