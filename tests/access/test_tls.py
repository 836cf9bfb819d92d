"""TLS and mutual TLS, with real certificates and real servers."""

import asyncio
import os
import shutil
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from unittest import mock

import pytest

from tests.access.certificates import Authority, openssl
from tests.processes import PATIENCE, ROOT, run_json, serve, trainrate
from trainrate.errors import UsageError
from trainrate.rpc.tls import CA, CERT, CLIENT_CA, KEY, SERVER_NAME
from trainrate.rpc.transport import serving, tls_problem
from trainrate.v1 import coordinator_pb2 as pb
from trainrate.v1.workload_pb2 import DescribeRequest
from trainrate_services.cli.remote import calling
from trainrate_services.coordinator.launchers import Unreachable
from trainrate_services.coordinator.launchers.addresses import AddressLauncher

PRYING = str(ROOT / "tests/folders/prying")
TOKEN = {"TRAINRATE_TOKEN": "only-for-this-test"}


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority") / "ours")


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority") / "theirs")


@pytest.fixture(scope="module")
def pod(ours):
    """As the chart sets up every pod: one certificate, whose name is not the pod's address."""
    mutual = {CLIENT_CA: str(ours.certificate), SERVER_NAME: "trainrate"}
    return ours.issue("pod", "DNS:trainrate") | ours.trust | mutual | TOKEN


@pytest.fixture(scope="module")
def user(ours):
    return ours.issue("user") | ours.trust | {SERVER_NAME: "trainrate"} | TOKEN


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    return tmp_path_factory.mktemp("state")


@pytest.fixture(scope="module")
def worker(state, pod):
    with serve(PRYING, state, environment=pod | {"TRAINRATE_NODE": "gpu-1"}) as worker:
        yield worker


@pytest.fixture(scope="module")
def server(worker, state, pod):
    entry = f"--worker=gpu-1/prying={worker.address}"
    with serve("coordinator", state, entry, environment=pod) as server:
        yield server


def holding(settings):
    return mock.patch.dict(os.environ, settings)


@asynccontextmanager
async def server_with(settings):
    """Answers health checks alone. It keeps the settings that it started with."""
    service = pb.DESCRIPTOR.services_by_name["CoordinatorService"]
    async with AsyncExitStack() as stack:
        with holding(settings):
            port = await stack.enter_async_context(serving("127.0.0.1:0", service, lambda _: None))
        yield f"127.0.0.1:{port}"


async def problem_at(address, settings):
    with holding(settings):
        return await tls_problem("It", address)


async def list_runs(address):
    async with calling(address) as stub:
        return await stub.ListRuns(pb.ListRunsRequest(), timeout=PATIENCE)


def test_a_job_travels_over_mutual_tls_and_no_secret_is_written(server, worker, state, pod, user):
    arguments = ("prying", "--target", server.address, "--device", "cpu")
    (result,) = run_json(state / "out", *arguments, status=1, env=os.environ | user)["results"]
    assert "'TRAINRATE_NODE': 'gpu-1'" in result["failure"]["message"]
    written = [file.read_bytes() for file in state.rglob("*") if file.is_file()]
    written = str([written, server.metrics(), worker.metrics()])
    assert "Serving coordinator with TLS" in written
    for secret in (*TOKEN.values(), pod[KEY], Path(pod[KEY]).read_text().splitlines()[1]):
        assert secret not in written


def test_local_workers_serve_a_coordinator_that_has_tls(pod, user, tmp_path):
    """The worker on its Unix socket ends the job at once, which spares loading torch."""
    with serve("coordinator", tmp_path, environment=pod) as server:
        arguments = ("calibrate", "--target", server.address, "--device=cpu", "--timeout=0.01")
        run = run_json(tmp_path / "out", *arguments, status=1, env=os.environ | user)
    assert [result["failure"]["cause"] for result in run["results"]] == ["timeout"]


def test_a_local_run_needs_no_certificate(tmp_path):
    done = trainrate("run", "vae", "--dry-run", "--device=cpu", env=os.environ | {CA: "gone"})
    assert done.returncode == 0, done.stderr


def test_each_mistake_of_a_caller_is_named(server, worker, ours, theirs, user):
    no_certificate = "if it demands a client certificate"
    launcher = AddressLauncher([f"prying={worker.address}"], "here")
    for settings, words in [
        (TOKEN, f"if it serves TLS, set {CA}"),
        (user | theirs.trust, "not trusted: unable to get local issuer"),
        (user | {CA: ""}, "not trusted"),
        (user | {SERVER_NAME: ""}, "not for this address"),
        (user | {SERVER_NAME: "other"}, "not for other"),
        (user | {CERT: "", KEY: ""}, no_certificate),
        (user | theirs.issue("stranger"), no_certificate),
        (user | ours.issue("former", days=-1), no_certificate),
        (user | {"TRAINRATE_TOKEN": ""}, "demands a token"),
    ]:
        with holding(settings):
            with pytest.raises(UsageError, match=words):
                asyncio.run(list_runs(server.address))
            with pytest.raises(Unreachable, match=words):
                asyncio.run(launcher.describe("prying", "here", DescribeRequest()))


def test_each_mistake_of_a_server_is_named(ours, theirs):
    async def problem(settings):
        async with server_with(settings) as address:
            return await problem_at(address, ours.trust)

    good = ours.issue("good")
    assert asyncio.run(problem(good)) == ""
    for settings, words in [
        ({}, "does not speak TLS"),
        (ours.issue("old", days=-1), "has expired"),
        (theirs.issue("foreign"), "not trusted"),
        (good | {CLIENT_CA: str(ours.certificate)}, "demands a client certificate"),
    ]:
        assert words in asyncio.run(problem(settings))


def test_a_renewal_needs_no_restart_and_half_of_one_breaks_nothing(ours, caplog):
    served, renewed = ours.issue("served", "DNS:before"), ours.issue("renewed", "DNS:after")

    async def renew():
        async with server_with(served) as address:

            async def names():
                tried = {name: ours.trust | {SERVER_NAME: name} for name in ("before", "after")}
                return [name for name in tried if not await problem_at(address, tried[name])]

            shutil.copy(renewed[CERT], served[CERT])
            assert await names() == ["before"]
            shutil.copy(renewed[KEY], served[KEY])
            assert await names() == ["after"]

    asyncio.run(renew())
    assert caplog.text.count("is not the key of") == 1


def test_bad_files_are_refused_by_their_variable_and_never_shown(ours, tmp_path):
    async def start(settings):
        async with server_with(settings):
            pass

    good = ours.issue("sound")
    key = Path(good[KEY]).read_text()
    locked, rsa, empty = (tmp_path / name for name in ("locked", "rsa", "empty"))
    openssl("pkey", "-in", good[KEY], "-aes256", "-passout", "pass:word", "-out", locked)
    openssl("genrsa", "-out", rsa, 2048)
    empty.touch()
    for changes, words in [
        ({CERT: "", KEY: ""} | ours.trust, "needs a certificate"),
        ({KEY: ""}, "go together"),
        ({CERT: ""}, "go together"),
        ({KEY: tmp_path / "gone"}, f"{KEY} names cannot be read: No such file"),
        ({CLIENT_CA: tmp_path}, f"{CLIENT_CA} names cannot be read: Is a directory"),
        ({KEY: key}, f"{KEY} names cannot be read"),
        ({CERT: good[KEY], KEY: good[CERT]}, f"{CERT} must name a file of certificates"),
        ({CLIENT_CA: empty}, f"{CLIENT_CA} must name a file of certificates"),
        ({KEY: empty}, "a private key in PEM"),
        ({KEY: locked}, "without a password"),
        ({KEY: ours.issue("another")[KEY]}, "is not the key"),
        ({KEY: rsa}, "is not the key"),
        ({SERVER_NAME: "trainrate:50050"}, "without a port"),
    ]:
        settings = good | {name: str(value) for name, value in changes.items()}
        with pytest.raises(UsageError, match=words) as refusal:
            asyncio.run(start(settings))
        assert (settings[KEY] or key) not in str(refusal.value)
