"""Follows one job on one worker to its end, through short breaks in the connection."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

import grpc

from trainrate.rpc.live import finishes_before
from trainrate.rpc.transport import open_channel
from trainrate.v1 import workload_pb2 as pb
from trainrate.v1 import workload_pb2_grpc as rpc
from trainrate.v1.event_pb2 import Event
from trainrate_services.coordinator.launchers import Unreachable

RECONNECT_SECONDS = 30.0
_CANCEL_SECONDS = 40.0


class RemoteJob:
    def __init__(self, address: str, request: pb.WorkloadServiceRunRequest) -> None:
        self._address = address
        self._request = request
        self._run_id = ""
        self.accepted = asyncio.Event()
        self.rendezvous_port = 0

    async def follow(
        self, on_event: Callable[[Event], None], stop: asyncio.Event, seconds: float
    ) -> None:
        """Pass on every event, some perhaps twice. Once `stop` is set, the job is cancelled."""
        async with open_channel(self._address) as channel:
            stub = rpc.WorkloadServiceStub(channel)
            cancelling = asyncio.create_task(self._cancel_when(stop, stub))
            try:
                async with asyncio.timeout(seconds):
                    await self._follow(stub, channel, on_event, stop)
            except TimeoutError:
                raise Unreachable(
                    f"The worker at {self._address} gave no result, even after the job's timeout."
                ) from None
            finally:
                cancelling.cancel()

    async def _follow(
        self,
        stub: "rpc.WorkloadServiceAsyncStub",
        channel: grpc.aio.Channel,
        on_event: Callable[[Event], None],
        stop: asyncio.Event,
    ) -> None:
        while True:
            try:
                async for event in self._events(stub):
                    on_event(event)
                return
            except grpc.aio.AioRpcError as error:
                if error.code() == grpc.StatusCode.NOT_FOUND:
                    raise Unreachable(f"The worker at {self._address} restarted.") from None
                problem = Unreachable(f"The worker at {self._address} is gone: {error.details()}")
                if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
                    raise Unreachable(f"{self._address} broke off: {error.details()}") from None
            await asyncio.sleep(0.2)
            try:
                async with asyncio.timeout(RECONNECT_SECONDS):
                    if not await finishes_before(channel.channel_ready(), stop):
                        raise problem
            except TimeoutError:
                raise problem from None

    async def _events(self, stub: "rpc.WorkloadServiceAsyncStub") -> AsyncIterator[Event]:
        # Once accepted it is only watched, because a restarted worker would run it again.
        if self._run_id:
            async for watched in stub.Watch(pb.WorkloadServiceWatchRequest(run_id=self._run_id)):
                yield watched.event
            return
        async for response in stub.Run(self._request):
            if response.event.HasField("accepted"):
                self._run_id = response.event.run_id
                self.rendezvous_port = response.rendezvous_port
                self.accepted.set()
            yield response.event

    async def _cancel_when(self, stop: asyncio.Event, stub: "rpc.WorkloadServiceAsyncStub") -> None:
        await stop.wait()
        await self.accepted.wait()
        with suppress(grpc.aio.AioRpcError):  # then the stream breaks too, and says why
            request = pb.WorkloadServiceCancelRequest(run_id=self._run_id)
            await stub.Cancel(request, timeout=_CANCEL_SECONDS, wait_for_ready=True)
