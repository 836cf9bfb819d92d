"""A job's process, which `fork_server` starts.

It has two sockets to the worker, with a JSON value on each line. The worker sends the job, "start"
and "stop". The child sends windows, "ready", "measured" and "profiling" with its result so far, and
last of all its whole result. On one socket, a command that came too late would break the connection
and lose the reports still unread. In a fabric test the worker also sends steps, and gets a reply to
each.

As a program, it takes the arguments of `main`.
"""

import json
import os
import queue
import resource
import signal
import socket
import sys
import threading
import traceback
from dataclasses import replace
from typing import Any, BinaryIO, NoReturn

from google.protobuf.json_format import MessageToDict, ParseDict

from trainrate.files.roots import confine_reading
from trainrate.hardware import nccl
from trainrate.results.failures import explain
from trainrate.spec.spec import resolve
from trainrate.spec.workload import load_workload
from trainrate.training.job import Job
from trainrate.v1.result_pb2 import Result, Window
from trainrate.v1.workload_pb2 import FabricStepRequest, FabricStepResponse


class SocketLink:
    def __init__(self, connection: socket.socket, lines: BinaryIO, result: Result) -> None:
        self._connection = connection
        self._result = result
        self._start = threading.Event()
        self._stop = threading.Event()
        self._steps: queue.SimpleQueue[FabricStepRequest] = queue.SimpleQueue()
        threading.Thread(target=self._listen, args=(lines,), daemon=True).start()

    def report(self, window: Window, progress: float) -> None:
        self._send("window", window=MessageToDict(window), progress=progress)

    def wait_for_start(self) -> None:
        self._send("ready", result=MessageToDict(self._result))
        self._start.wait()

    def announce_measured(self) -> None:
        self._send("measured", result=MessageToDict(self._result))

    def announce_profiling(self) -> None:
        self._send("profiling", result=MessageToDict(self._result))

    def all_measured(self) -> bool:
        return self._stop.is_set()

    def next_step(self) -> FabricStepRequest:
        return self._steps.get()

    def reply(self, response: FabricStepResponse) -> None:
        self._send("reply", response=MessageToDict(response))

    def send_result(self) -> None:
        self._send("result", result=MessageToDict(self._result))

    def _send(self, kind: str, **content: Any) -> None:
        self._connection.sendall(json.dumps({"kind": kind, **content}).encode() + b"\n")

    def _listen(self, lines: BinaryIO) -> None:
        try:
            for command in map(json.loads, lines):
                if isinstance(command, dict):
                    self._steps.put(ParseDict(command, FabricStepRequest()))
                else:
                    (self._start if command == "start" else self._stop).set()
        finally:
            # The worker is gone, and nobody else would ever free the device.
            os.killpg(os.getpid(), signal.SIGKILL)


def confine(job: Job) -> None:
    if job.roots:  # and its own scratch folder, where synthetic photos go
        confine_reading([*job.roots, os.environ["TMPDIR"]])
    if job.memory_limit:
        limit, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
        if limit == resource.RLIM_INFINITY or job.memory_limit < limit:
            resource.setrlimit(resource.RLIMIT_DATA, (job.memory_limit, hard_limit))


def main(began: float, commands_fd: int, reports_fd: int, rendezvous_fd: int = -1) -> NoReturn:
    """`began` is when the worker asked for it, on `time.perf_counter`, which processes share."""
    commands, reports = socket.socket(fileno=commands_fd), socket.socket(fileno=reports_fd)
    for connection in (commands, reports):
        connection.set_inheritable(False)
    lines = commands.makefile("rb")
    job = Job.from_json(lines.readline())
    if job.rendezvous_fd is not None:  # which is its number in the worker
        job = replace(job, rendezvous_fd=rendezvous_fd)
    confine(job)
    result = Result()
    link = SocketLink(reports, lines, result)
    workload = load_workload(job.workload)
    try:
        if job.in_pairs:  # the coordinator times it, in rounds
            params = resolve(workload.spec, job.preset, job.params).params
            workload.import_train()(params, job, link, result)
        else:
            from trainrate.training.measurement import Measurement

            measurement = Measurement(workload, job, link, result=result, began=began)
            measurement.run(workload.import_train())
    except Exception as error:
        nccl.print_warnings()
        traceback.print_exc()
        result.failure.CopyFrom(explain(error, workload.name))
    sys.stdout.flush()
    sys.stderr.flush()
    link.send_result()
    # torch's own shutdown takes a second, and may wait for ever on a dead rank.
    os._exit(0)


if __name__ == "__main__":
    main(float(sys.argv[1]), *map(int, sys.argv[2:]))
