from tests.processes import TROUBLED, serve, two_cores
from trainrate.v1 import workload_pb2 as pb


@two_cores
def test_two_teams_at_once_do_not_share_a_port(tmp_path):
    request = pb.WorkloadServiceRunRequest(devices=["cpu:0", "cpu:1"], team={})
    with serve(TROUBLED, tmp_path / "a") as one, serve(TROUBLED, tmp_path / "b") as other:
        calls = [server.worker.Run(request) for server in (one, one, other)]
        ports = {next(call).rendezvous_port for call in calls}
    assert len(ports) == 3 and 0 not in ports
