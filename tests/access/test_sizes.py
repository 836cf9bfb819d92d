import asyncio

import grpc
import pytest

from tests.processes import serve
from trainrate.errors import UsageError
from trainrate.rpc.transport import open_channel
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


def test_kept_results_may_be_large_but_not_endless(server):
    kept = [Result(name="kept", warnings=["x" * MIB])] * 8
    request = pb.CoordinatorServiceRunRequest(workloads=["vae"], devices=["cpu"], keep=kept)
    assert "cannot be kept" in refusal(server, lambda stub: stub.Run(request).read())

    async def send_too_much(_):
        async with open_channel(server.address) as channel:
            run = channel.unary_stream("/trainrate.v1.CoordinatorService/Run")
            await run(bytes(256 * MIB + 1)).read()

    assert "request has 268,435,457 bytes, and the limit is 256" in refusal(server, send_too_much)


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
