"""Calls to a coordinator, with its errors as messages for the user."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeAlias, TypeVar

import grpc

from trainrate.errors import JobError, UsageError
from trainrate.results.runs import ENDED, worst_verdict
from trainrate.results.upgrade import upgrade_run
from trainrate.rpc.sizes import refusal_of_size
from trainrate.rpc.tls import hint_of_tls, refusal_of_certificate
from trainrate.rpc.token import refusal_of_token
from trainrate.rpc.transport import open_channel
from trainrate.v1 import coordinator_pb2 as pb
from trainrate.v1 import coordinator_pb2_grpc as rpc
from trainrate.v1.result_pb2 import Run, State

CALL_SECONDS = 60
Stub: TypeAlias = "rpc.CoordinatorServiceAsyncStub"
T = TypeVar("T")


def exit_status_of(run: Run, *, has_baseline: bool) -> int:
    """That of the run's own `trainrate run`. In an acceptance test or against a baseline, every
    node must pass.
    """
    verdict = worst_verdict(run)
    if verdict == "fail":
        return 1
    if has_baseline or run.suite.HasField("acceptance"):
        return 0 if (verdict, run.state) == ("pass", State.STATE_SUCCEEDED) else 3
    if run.state == State.STATE_SUCCEEDED and verdict:  # with none, the analysis has failed
        return 3 if any(r.fabric.untested or r.fabric.absent for r in run.results) else 0
    return 1 if run.state == State.STATE_FAILED else 3


@asynccontextmanager
async def calling(target: str) -> AsyncIterator[Stub]:
    try:
        async with open_channel(target) as channel:
            yield rpc.CoordinatorServiceStub(channel)
    except grpc.aio.AioRpcError as error:
        server, details = f"The coordinator at {target}", error.details()
        match error.code():
            case grpc.StatusCode.INVALID_ARGUMENT | grpc.StatusCode.NOT_FOUND:
                raise UsageError(details) from None
            case grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise UsageError(refusal_of_size(details) or details) from None
            case grpc.StatusCode.UNAUTHENTICATED:
                raise UsageError(refusal_of_token(server)) from None
            case grpc.StatusCode.UNAVAILABLE | grpc.StatusCode.UNIMPLEMENTED:
                raise UsageError(
                    refusal_of_certificate(server, details)
                    or f"No coordinator answers at {target}. Start one with `make up` or "
                    "`trainrate serve coordinator`, or name another with --target."
                    + hint_of_tls(details)
                ) from None
        raise JobError(f"{target} answered {error.code().name}: {details}") from None


def call(target: str, ask: Callable[[Stub], Awaitable[T]]) -> T:
    # Not the task's result, of which Python 3.11 takes the repr: a minute, for a large run.
    answers: list[T] = []

    async def connect_and_ask() -> None:
        async with calling(target) as stub:
            answers.append(await ask(stub))

    asyncio.run(connect_and_ask())
    return answers[0]


async def fetch_status(
    stub: Stub, run_id: str, *, with_windows: bool = True
) -> pb.CoordinatorServiceStatusResponse:
    """Puts the pages together. A coordinator of the first release gives all in one."""
    status = pb.CoordinatorServiceStatusResponse()
    while not status.HasField("run") or status.next_result:
        request = pb.CoordinatorServiceStatusRequest(
            run_id=status.run.run_id or run_id,
            with_windows=with_windows,
            first_result=status.next_result,
        )
        page = await stub.Status(request, timeout=CALL_SECONDS)
        if not (page and page.HasField("run")):  # gRPC gives None for what it cannot parse
            raise JobError("The coordinator's answer cannot be read: its results.db is damaged.")
        status.MergeFrom(page)
        status.next_result = page.next_result
    running = [p for p in status.progress if status.run.results[p.index].state not in ENDED]
    del status.progress[:]
    status.progress.extend(running)
    upgrade_run(status.run)
    return status
