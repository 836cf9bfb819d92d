import os
from contextlib import nullcontext

import grpc
import pytest
import yaml
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from tests.processes import PATIENCE, ROOT, TROUBLED, run_json, serve, trainrate
from trainrate.errors import UsageError
from trainrate.rpc.token import require_token_beyond_loopback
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


@pytest.mark.parametrize(
    ("host", "is_open"),
    [(host, False) for host in ("127.0.0.1", "127.8.9.10", "[::1]", "localhost", "LOCALHOST")]
    + [(host, True) for host in ("0.0.0.0", "[::]", "0", "10.0.0.1", "[fd00::1]", "gpu-1")]
    + [(host, True) for host in ("localhost.example.com", "127.0.0.1.example.com")],
)
def test_only_loopback_needs_no_token(host, is_open, monkeypatch):
    monkeypatch.setenv("TRAINRATE_TOKEN", "")
    with pytest.raises(UsageError, match="needs a token") if is_open else nullcontext():
        require_token_beyond_loopback(host)
    monkeypatch.setenv("TRAINRATE_TOKEN", TOKEN)
    require_token_beyond_loopback(host)


@pytest.mark.parametrize(
    ("service", "listen", "words"),
    [
        ("coordinator", "0.0.0.0:0", "--allow-no-token"),
        ("vae", "[::]:0", "Set TRAINRATE_TOKEN"),
        ("vae", "::1:0", "must be HOST:PORT"),
        ("vae", "127.0.0.1:65536", "must be HOST:PORT"),
    ],
)
def test_a_server_as_in_the_images_refuses_to_start(service, listen, words, tmp_path):
    image = {"TRAINRATE_SERVICE": service, "TRAINRATE_LISTEN": listen}
    environment = holding("") | image | {"TRAINRATE_ALLOW_NO_TOKEN": "0"}
    done = trainrate("serve", "--state", tmp_path / "state", env=environment, timeout=PATIENCE)
    assert done.returncode == 2 and words in done.stderr
    assert not (tmp_path / "state").exists()


def test_the_settings_of_compose_serve_plainly_unless_the_user_has_a_token(tmp_path):
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
    assert all(port.startswith("127.0.0.1:") for one in services.values() for port in one["ports"])
    settings = services["vae"]["environment"]
    assert settings.items() <= services["coordinator"]["environment"].items()
    assert settings["TRAINRATE_TOKEN"] == "${TRAINRATE_TOKEN:-}"
    for token, status in [("", 0), (TOKEN, 2)]:
        environment = settings | {"TRAINRATE_NODE": "here", "TRAINRATE_TOKEN": token}
        with serve("coordinator", tmp_path, listen="0.0.0.0:0", environment=environment) as server:
            done = trainrate("status", "--target", server.address, env=holding(""))
        assert done.returncode == status and ("demands a token" in done.stderr) == bool(token)
