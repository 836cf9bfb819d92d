import os

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from tests.processes import TROUBLED, run_json, serve, trainrate
from trainrate.v1 import coordinator_pb2 as pb

TOKEN = "only-for-this-test"


def holding(token):
    return os.environ | {"TRAINRATE_TOKEN": token}


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    return tmp_path_factory.mktemp("state")


@pytest.fixture(scope="module")
def worker(state):
    with serve(TROUBLED, state, environment=holding(TOKEN + "\n")) as worker:
        yield worker


@pytest.fixture(scope="module")
def server(worker, state):
    entry = f"--worker=troubled={worker.address}"
    with serve("coordinator", state, entry, environment=holding(TOKEN)) as server:
        yield server


@pytest.mark.parametrize("header", [None, "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}"])
def test_without_the_token_only_health_checks_are_answered(server, header):
    metadata = [("authorization", header)] if header else []
    reflection = reflection_pb2_grpc.ServerReflectionStub(server.channel).ServerReflectionInfo
    listing = [reflection_pb2.ServerReflectionRequest(list_services="")]
    for call in (
        lambda: server.coordinator.ListRuns(pb.ListRunsRequest(), metadata=metadata),
        lambda: next(server.coordinator.Run(pb.CoordinatorServiceRunRequest(), metadata=metadata)),
        lambda: next(reflection(iter(listing), metadata=metadata)),
    ):
        with pytest.raises(grpc.RpcError) as caught:
            call()
        assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED
        assert TOKEN not in caught.value.details()
    health = health_pb2_grpc.HealthStub(server.channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health_pb2.HealthCheckResponse.SERVING


def test_with_it_a_run_works_and_it_is_written_nowhere(server, worker, state):
    arguments = ("troubled", "--target", server.address, "--device", "cpu", "--max-count", 6)
    run_json(state / "out", *arguments, env=holding(TOKEN))
    written = [file.read_bytes() for file in state.rglob("*") if file.is_file()]
    assert TOKEN not in str([written, server.metrics(), worker.metrics()])


@pytest.mark.parametrize(
    ("token", "message"),
    [("", "demands a token"), ("another", "refuses the token"), ("sécret", "must be 1 to 1000")],
)
def test_the_command_line_says_what_is_wrong(server, token, message):
    done = trainrate("status", "--target", server.address, env=holding(token))
    assert done.returncode == 2 and message in done.stderr and "TRAINRATE_TOKEN" in done.stderr


def test_a_coordinator_with_another_token_says_that_the_worker_refuses_it(worker, tmp_path):
    with serve("coordinator", tmp_path, f"--worker=troubled={worker.address}") as server:
        (problem,) = server.coordinator.ListWorkloads(pb.ListWorkloadsRequest()).unreachable
    assert "demands a token" in problem
