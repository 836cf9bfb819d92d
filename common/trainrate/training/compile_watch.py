"""Keeps torch.compile's time out of the rate, whenever in the run it compiles."""

from collections.abc import Iterator
from contextlib import contextmanager

from trainrate.timing.timer import Timer
from trainrate.v1.result_pb2 import Times


@contextmanager
def watch_compilation(timer: Timer, times: Times) -> Iterator[None]:
    from torch._dynamo.callback import callback_handler

    began = 0.0

    def on_start(_: object) -> None:
        nonlocal began
        began = timer.clock()
        timer.disturbed = True

    def on_end(_: object) -> None:
        times.compile += timer.clock() - began

    callback_handler.register_start_callback(on_start)
    callback_handler.register_end_callback(on_end)
    try:
        yield
    finally:
        callback_handler.remove_start_callback(on_start)
        callback_handler.remove_end_callback(on_end)
