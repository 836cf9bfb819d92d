"""The real command line and real servers, in processes of their own."""

import json
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import grpc
import psutil
import pytest
from google.protobuf.json_format import ParseDict

from benchmarks import servers
from benchmarks.servers import DIRECT as DIRECT
from benchmarks.servers import PATIENCE, TRAINRATE
from trainrate.hardware.cpu import allowed_cores
from trainrate.v1 import coordinator_pb2, coordinator_pb2_grpc, workload_pb2, workload_pb2_grpc

ROOT = Path(__file__).parents[1]
TROUBLED = str(ROOT / "tests/folders/troubled")
REGRESSION = str(ROOT / "tests/folders/regression")

two_cores = pytest.mark.skipif(len(allowed_cores()) < 2, reason="needs two cores")


def trainrate(*arguments, cwd=None, **options):
    command = [*TRAINRATE, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)


def run_json(out, *arguments, status=0, **options):
    """`trainrate run`'s document."""
    done = trainrate("run", "--json", "--out", out, *arguments, **options)
    assert done.returncode == status, done.stderr + done.stdout[-3000:]
    return json.loads(done.stdout)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def noted_processes(notes):
    """The processes that the troubled workload says it has."""
    texts = wait_until(lambda: [t for file in notes.glob("pids-*") if (t := file.read_text())])
    return [psutil.Process(int(pid)) for text in texts for pid in text.split()]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@dataclass
class Server(servers.Server):
    channel: grpc.Channel

    @property
    def worker(self):
        return workload_pb2_grpc.WorkloadServiceStub(self.channel)

    @property
    def coordinator(self):
        return coordinator_pb2_grpc.CoordinatorServiceStub(self.channel)

    def job(self, **request):
        """The events of a worker's job."""
        call = self.worker.Run(ParseDict(request, workload_pb2.WorkloadServiceRunRequest()))
        return (response.event for response in call)

    def run(self, **request):
        """The events of a coordinator's run."""
        message = ParseDict(request, coordinator_pb2.CoordinatorServiceRunRequest())
        return (response.event for response in self.coordinator.Run(message))


def results_of(events):
    ended = [event for event in events if event.HasField("result")]
    return [event.result for event in sorted(ended, key=lambda event: event.index)]


def until_progress(events):
    return next(event for event in events if event.HasField("progress"))


@contextmanager
def serve(*arguments, **options):
    with (
        servers.serve(*arguments, **options) as server,
        grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        yield Server(**vars(server), channel=channel)
