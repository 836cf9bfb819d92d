"""Real ranks over gloo, which take many short jobs for the price of one start."""

import multiprocessing
import socket
import traceback
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch.distributed as dist
from safetensors.torch import load_file

from tests.processes import PATIENCE
from tests.support import train_steps
from trainrate.spec.workload import load_workload
from trainrate.v1.result_pb2 import Result

SAVED = {"evaluate": True, "save_checkpoints": True}


@dataclass
class Outcome:
    items: list
    quality: dict
    #: The tensors of each checkpoint, and the bytes of any other file.
    files: dict
    result: Result

    @property
    def weights(self):
        return self.files["last.safetensors"]


def outcome(workload, steps, job=None, proof_steps=1, **params):
    workload = load_workload(workload) if "/" in workload else workload
    trained = train_steps(
        workload, steps, job=SAVED | (job or {}), proof_steps=proof_steps, **params
    )
    files = {
        file.name: (
            {name: t.float().numpy().copy() for name, t in load_file(file).items()}
            if file.suffix == ".safetensors"
            else file.read_bytes()
        )
        for file in Path(trained.folder.name).iterdir()
    }
    return Outcome(trained.items, dict(trained.result.quality), files, trained.result)


def _serve(rank, pipe):
    while task := pipe.recv():
        workload, steps, world_size, params = task
        job = params.pop("job", {}) | {"rank": rank, "world_size": world_size}
        if rank == 0:
            listener = socket.create_server(("127.0.0.1", 0))
            pipe.send(port := listener.getsockname()[1])
            job["rendezvous_fd"] = listener.detach()
        else:
            port = pipe.recv()
        try:
            pipe.send(outcome(workload, steps, job | {"rendezvous": f"127.0.0.1:{port}"}, **params))
        except Exception:
            pipe.send(traceback.format_exc())
        dist.destroy_process_group()


@contextmanager
def start_ranks(count):
    """Gives a function like `outcome`, which returns every rank's outcome."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "trainrate_services.workloads.gpt.train"])
    all_pipes, theirs = zip(*(context.Pipe() for _ in range(count)), strict=True)
    processes = [context.Process(target=_serve, args=pair) for pair in enumerate(theirs)]

    def answer(pipe):
        assert pipe.poll(PATIENCE), "a rank hangs"
        return pipe.recv()

    def run(workload, steps, world_size=count, **params):
        pipes = all_pipes[:world_size]
        for pipe in pipes:
            pipe.send((workload, steps, world_size, params))
        port = answer(pipes[0])
        for pipe in pipes[1:]:
            pipe.send(port)
        answers = [answer(pipe) for pipe in pipes]
        if failures := [text for text in answers if isinstance(text, str)]:
            raise RuntimeError("".join(failures))
        return answers

    for process in processes:
        process.start()
    try:
        yield run
    finally:
        for process in processes:
            process.kill()
            process.join()


def two_ranks():
    return start_ranks(2)
