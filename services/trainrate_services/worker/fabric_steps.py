"""Passes the steps of a fabric test to a job's processes, and gathers their replies."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any

import grpc
from google.protobuf.json_format import MessageToDict, ParseDict

from trainrate.errors import UsageError
from trainrate.rpc.live import finishes_before
from trainrate.rpc.sizes import check_request
from trainrate.v1.workload_pb2 import FabricStepRequest, FabricStepResponse
from trainrate_services.worker.process import Child


class NoSteps(UsageError):
    code = grpc.StatusCode.FAILED_PRECONDITION

    def __str__(self) -> str:
        return "This job takes no step: it has ended, or does not run in pairs. Ask for its Status."


class FabricSteps:
    def __init__(self) -> None:
        self._children: Sequence[Child] = ()
        self._opened, self._closed = asyncio.Event(), asyncio.Event()
        self._replies: asyncio.Queue[FabricStepResponse] = asyncio.Queue()
        self._one_at_a_time = asyncio.Lock()

    def open(self, children: Sequence[Child]) -> None:
        self._children = children
        self._opened.set()

    def close(self) -> None:
        self._closed.set()

    def take_reply(self, document: dict[str, Any]) -> None:
        self._replies.put_nowait(ParseDict(document, FabricStepResponse()))

    async def take(self, request: FabricStepRequest) -> FabricStepResponse:
        check_request(request)
        if not request.WhichOneof("step"):
            raise UsageError("Name a step: list_nics, connect, measure or end.")
        response = FabricStepResponse()

        async def exchange() -> None:
            await self._opened.wait()
            async with self._one_at_a_time:
                for child in self._children:
                    child.send(json.dumps(MessageToDict(request)))
                for _ in self._children:
                    response.MergeFrom(await self._replies.get())

        # Shielded, or the replies to a caller that has left would go to the next one.
        if not await asyncio.shield(finishes_before(exchange(), self._closed)):
            raise NoSteps
        return response
