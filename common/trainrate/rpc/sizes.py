"""How large a message may be."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

import grpc

_MIB = 2**20
_REQUEST_BYTES = 4 * _MIB
# A whole run, at about 3 kB a result. What `Status` can give, a resumed run can send back.
RUN_BYTES = 256 * _MIB


def message_limit(service: str) -> int:
    """The largest message that the service's server takes in."""
    return RUN_BYTES if service == "CoordinatorService" else _REQUEST_BYTES


def refusal_of_size(details: str | None) -> str:
    """What the details of RESOURCE_EXHAUSTED mean, if gRPC itself has refused a message."""
    found = re.search(r"(\w+): Received message larger than max \((\d+) vs. (\d+)", details or "")
    if not found:
        return ""
    what = "The request" if found[1] == "SERVER" else "The answer"
    return _too_large(what, int(found[2]), int(found[3]))


class SizeGuard(grpc.aio.ServerInterceptor):
    """Only kept results may use a coordinator's larger limit: the rest is searched and stored."""

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        details: grpc.HandlerCallDetails,
    ) -> Any:
        handler = await continuation(details)
        if handler is None or not details.method.startswith("/trainrate.v1.CoordinatorService/"):
            return handler

        async def answer(request: Any, context: Any) -> Any:
            await _check(request, context)
            return await handler.unary_unary(request, context)

        async def stream(request: Any, context: Any) -> AsyncIterator[Any]:
            await _check(request, context)
            async with aclosing(handler.unary_stream(request, context)) as responses:
                async for response in responses:
                    yield response

        if handler.response_streaming:
            return handler._replace(unary_stream=stream)
        return handler._replace(unary_unary=answer)


async def _check(request: Any, context: Any) -> None:
    size = request.ByteSize() - sum(result.ByteSize() for result in getattr(request, "keep", ()))
    if size > _REQUEST_BYTES:
        refusal = _too_large("The request, apart from kept results,", size, _REQUEST_BYTES)
        await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, refusal)


def _too_large(what: str, size: int, limit: int) -> str:
    return (
        f"{what} has {size:,} bytes, and the limit is {limit // _MIB} MiB. Split the run by "
        "nodes or by workloads."
    )
