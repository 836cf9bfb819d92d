import asyncio

import grpc
import pytest

from tests.processes import PATIENCE, serve
from trainrate.errors import UsageError
from trainrate.v1 import coordinator_pb2 as pb
from trainrate.v1.result_pb2 import Result
from trainrate.v1.workload_pb2 import WorkloadServiceRunRequest
from trainrate_services.cli.remote import calling

MIB = 2**20


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve("coordinator", tmp_path_factory.mktemp("state")) as server:
        yield server


def refusal(server, call):
    """What the command line would say."""

    async def ask():
        async with calling(server.address) as stub:
            await call(stub)

    with pytest.raises(UsageError) as caught:
        asyncio.run(ask())
    return str(caught.value)


def keeping(mebibytes):
    kept = [Result(name="kept", warnings=["x" * MIB])] * mebibytes
    request = pb.CoordinatorServiceRunRequest(workloads=["vae"], devices=["cpu"], keep=kept)
    return lambda stub: stub.Run(request, timeout=PATIENCE).read()


def test_kept_results_may_be_large_but_not_endless(server):
    assert "cannot be kept" in refusal(server, keeping(20))
    assert "the limit is 128 MiB" in refusal(server, keeping(128))


def test_the_rest_of_a_request_is_small(server):
    text = "x" * (4 * MIB + 1)
    for call in (
        lambda stub: stub.Run(pb.CoordinatorServiceRunRequest(request_id=text)).read(),
        lambda stub: stub.Status(pb.CoordinatorServiceStatusRequest(run_id=text)),
    ):
        assert "the limit is 4 MiB" in refusal(server, call)
    assert not server.coordinator.ListRuns(pb.ListRunsRequest()).runs


def test_a_worker_takes_only_small_requests(tmp_path):
    with serve("vae", tmp_path) as worker, pytest.raises(grpc.RpcError) as caught:
        next(worker.worker.Run(WorkloadServiceRunRequest(request_id="x" * 4 * MIB)))
    assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
