import asyncio
import socket

from tests.processes import TROUBLED, serve, two_cores
from trainrate.hardware.devices import DeviceProbe
from trainrate.spec.workload import load_workload
from trainrate.v1 import workload_pb2 as pb
from trainrate_services.worker.jobs import Jobs
from trainrate_services.worker.planners import Planners


@two_cores
def test_two_process_groups_at_once_do_not_share_a_port(tmp_path):
    request = pb.WorkloadServiceRunRequest(devices=["cpu:0", "cpu:1"], team={})
    with serve(TROUBLED, tmp_path / "a") as one, serve(TROUBLED, tmp_path / "b") as other:
        calls = [server.worker.Run(request) for server in (one, one, other)]
        ports = {next(call).rendezvous_port for call in calls}
    assert len(ports) == 3 and 0 not in ports


@two_cores
def test_local_ranks_meet_over_ipv4_as_a_pod_may_have_no_ipv6_loopback(tmp_path, monkeypatch):
    """Rank 0's node of a job across nodes, on a worker that listens on every address."""

    async def note(self, job, plan, listeners, metrics):
        (listener,) = listeners
        with listener, socket.create_connection(plan.jobs[1].rendezvous.rsplit(":", 1)) as rank:
            peers.append(rank.getpeername()[0])

    async def scenario():
        workload = load_workload(TROUBLED)
        jobs = Jobs(Planners([workload], node="a", probe=DeviceProbe(), state=tmp_path))
        jobs.host = "::"
        request = pb.WorkloadServiceRunRequest(devices=["cpu:0", "cpu:1"], team={"size": 4})
        await jobs.accept(request)
        while not peers:
            await asyncio.sleep(0)

    peers = []
    monkeypatch.setattr(Jobs, "_work", note)
    asyncio.run(scenario())
    assert peers == ["127.0.0.1"]
