"""A job's process: `python -m trainrate.training.child FD`.

FD is a socket to the worker, with a JSON object on each line. The worker sends the job, "start"
and "stop". The child sends windows, "ready", "measured", and last of all its result.
"""

import json
import os
import resource
import signal
import socket
import sys
import threading
import traceback
from typing import Any, BinaryIO

from google.protobuf.json_format import MessageToDict

from trainrate.job import Job
from trainrate.spec.workload import load_workload
from trainrate.training.failures import explain
from trainrate.training.measurement import Measurement
from trainrate.v1.result_pb2 import Window


class SocketLink:
    def __init__(self, connection: socket.socket, lines: BinaryIO) -> None:
        self._connection = connection
        self._start = threading.Event()
        self._stop = threading.Event()
        threading.Thread(target=self._listen, args=(lines,), daemon=True).start()

    def send(self, kind: str, **content: Any) -> None:
        self._connection.sendall(json.dumps({"kind": kind, **content}).encode() + b"\n")

    def report(self, window: Window, progress: float) -> None:
        self.send("window", window=MessageToDict(window), progress=progress)

    def wait_for_start(self) -> None:
        self.send("ready")
        self._start.wait()

    def announce_measured(self) -> None:
        self.send("measured")

    def all_measured(self) -> bool:
        return self._stop.is_set()

    def _listen(self, lines: BinaryIO) -> None:
        try:
            for line in lines:
                (self._start if json.loads(line) == "start" else self._stop).set()
        finally:
            # The worker is gone, and nobody else would ever free the device.
            os.killpg(0, signal.SIGKILL)


def main() -> None:
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)
    lines = connection.makefile("rb")
    job = Job.from_json(lines.readline())
    link = SocketLink(connection, lines)
    if job.memory_limit:
        resource.setrlimit(resource.RLIMIT_DATA, (job.memory_limit, job.memory_limit))
    workload = load_workload(job.workload)
    measurement = Measurement(workload, job, link)
    try:
        measurement.run(workload.import_train())
    except Exception as error:
        traceback.print_exc()
        measurement.result.failure.CopyFrom(explain(error, workload.name))
    sys.stdout.flush()
    sys.stderr.flush()
    link.send("result", result=MessageToDict(measurement.result))
    # torch's own shutdown takes a second, and may wait for ever on a dead rank.
    os._exit(0)


if __name__ == "__main__":
    main()
