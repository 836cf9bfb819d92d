"""The local launcher's worker. It reads the known devices from stdin, and lives until that ends."""

import asyncio
import sys
from pathlib import Path

from trainrate.hardware.devices import DeviceProbe
from trainrate.spec.workload import load_workload
from trainrate_services.worker.jobs import Jobs
from trainrate_services.worker.plan import Planner
from trainrate_services.worker.service import serving_worker


async def main(source: str, address: str, node: str, state: str, data_root: str) -> None:
    probe = DeviceProbe.from_json(sys.stdin.readline())
    planner = Planner(
        workload=load_workload(source),
        node=node,
        probe=probe,
        state=Path(state),
        data_root=Path(data_root) if data_root else None,
    )
    async with serving_worker(Jobs(planner), address):
        print("serving", flush=True)
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
