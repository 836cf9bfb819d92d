"""Follows one job on one worker to its end, reconnecting after short outages."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass

import grpc

from trainrate.errors import JobError, Unsupported
from trainrate.rpc.token import refusal_of_token
from trainrate.rpc.transport import cause_of
from trainrate.v1 import workload_pb2 as pb
from trainrate.v1 import workload_pb2_grpc as rpc
from trainrate.v1.event_pb2 import Event
from trainrate_services.coordinator.launchers import Launcher, Part, Unreachable

_CANCEL_SECONDS = 40.0
_ASK_WHY_SECONDS = 2.0
_RETRY_SECONDS = 0.2
_RENEWALS_IN_A_LEASE = 6


@dataclass
class RemoteJob:
    launcher: Launcher
    part: Part
    address: str
    channel: grpc.aio.Channel
    #: Ends a wait for the worker.
    give_up: asyncio.Event
    #: Set if the worker has the job already.
    job_id: str
    #: As in `Worker`.
    host: str = ""
    #: The HOST:PORT at which the other nodes of a process group join this one.
    rendezvous: str = ""

    def __post_init__(self) -> None:
        self._stub = rpc.WorkloadServiceStub(self.channel)
        self._accepted = asyncio.Event()

    async def connect(self) -> None:
        await self._reach(f"No worker answers at {self.address}. Start it, and run this again.")

    @property
    def reached_at(self) -> str:
        """Its node's host, for the other nodes."""
        return self.host or self.address.rpartition(":")[0]

    async def step(self, request: pb.FabricStepRequest) -> pb.FabricStepResponse:
        """While `follow` runs, which is what finds out why a step fails."""
        await self._accepted.wait()
        request.run_id = self.job_id
        return await self._stub.FabricStep(request, wait_for_ready=True)

    async def follow(self, on_event: Callable[[Event], None], stop: asyncio.Event) -> None:
        """Pass on every event, some perhaps twice. Once `stop` is set, the job is cancelled."""
        cancelling = asyncio.create_task(self._cancel_when(stop))
        renewing = asyncio.create_task(self._renew_lease())
        try:
            async with asyncio.timeout(self.part.seconds):
                await self._follow(on_event)
        except TimeoutError:
            raise await self._loss("gave no result, even after the job's timeout.") from None
        finally:
            cancelling.cancel()
            renewing.cancel()

    async def _follow(self, on_event: Callable[[Event], None]) -> None:
        while True:
            try:
                async for event in self._events():
                    if event.HasField("accepted"):
                        self.job_id = event.run_id
                        self._accepted.set()
                    on_event(event)
                return
            except grpc.aio.AioRpcError as error:
                code, details, cause = error.code(), error.details(), cause_of(error)
            match code:
                case grpc.StatusCode.UNAVAILABLE | grpc.StatusCode.CANCELLED:
                    await asyncio.sleep(_RETRY_SECONDS)
                    await self._reach(f"The worker at {self.address} is gone: {details}")
                case grpc.StatusCode.NOT_FOUND:
                    raise await self._loss("restarted, and no longer knows the job.")
                case grpc.StatusCode.INVALID_ARGUMENT | grpc.StatusCode.FAILED_PRECONDITION:
                    raise JobError.of(cause or Unsupported.cause, details or "")
                case grpc.StatusCode.RESOURCE_EXHAUSTED:
                    refusal = f"The worker at {self.address} refused: {details}"
                    raise Unreachable(refusal, inconclusive=True)
                case grpc.StatusCode.UNAUTHENTICATED:
                    refusal = refusal_of_token(f"The worker at {self.address}")
                    raise Unreachable(refusal, inconclusive=True)
                case _:
                    raise await self._loss(f"failed the call: {details}")

    async def _events(self) -> AsyncIterator[Event]:
        # Once accepted it is only watched, because a restarted worker would run it again.
        request = self.part.request
        if self.job_id:
            watch = pb.WorkloadServiceWatchRequest(
                run_id=self.job_id,
                progress_interval=request.progress_interval,
                lease_seconds=request.lease_seconds,
            )
            async for watched in self._stub.Watch(watch):
                yield watched.event
            return
        async for response in self._stub.Run(request):
            if response.rendezvous_port:
                self.rendezvous = f"{self.reached_at}:{response.rendezvous_port}"
            yield response.event

    async def _reach(self, problem: str) -> None:
        now = asyncio.get_running_loop().time
        deadline = now() + self.launcher.reconnect_seconds
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_ASK_WHY_SECONDS):
                    return await self.channel.channel_ready()
            if reason := await self.launcher.why_lost(self.part):
                raise reason
            if now() > deadline or self.give_up.is_set():
                raise Unreachable(problem)

    async def _loss(self, symptom: str) -> JobError:
        reason = await self.launcher.why_lost(self.part)
        return reason or Unreachable(f"The worker at {self.address} {symptom}")

    async def _renew_lease(self) -> None:
        await self._accepted.wait()
        request = pb.WorkloadServiceStatusRequest(run_id=self.job_id)
        while interval := self.part.request.lease_seconds / _RENEWALS_IN_A_LEASE:
            await asyncio.sleep(interval)
            with suppress(grpc.aio.AioRpcError):  # the stream says why
                await self._stub.Status(request, wait_for_ready=True)

    async def _cancel_when(self, stop: asyncio.Event) -> None:
        await stop.wait()
        await self._accepted.wait()
        request = pb.WorkloadServiceCancelRequest(run_id=self.job_id)
        while True:  # until the stream ends, which says why if the worker is gone
            with suppress(grpc.aio.AioRpcError):
                await self._stub.Cancel(request, timeout=_CANCEL_SECONDS, wait_for_ready=True)
                return
            await asyncio.sleep(_ASK_WHY_SECONDS)
