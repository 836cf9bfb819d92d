"""Limits that the worker and the coordinator have in common."""

from trainrate.errors import UsageError
from trainrate.rpc.transport import Busy, RpcContext, when_ended

MOST_WATCHERS = 256
LONGEST_REQUEST_ID = 256


class Watchers:
    """The open `Run` and `Watch` calls of one server."""

    def __init__(self, most: int = MOST_WATCHERS) -> None:
        self._most = most
        self._count = 0

    def admit(self, context: RpcContext) -> None:
        if self._count >= self._most:
            raise Busy(
                f"{self._most} Run and Watch calls are open, which is the limit. "
                "End one, or poll Status: a run outlives its call."
            )
        self._count += 1
        when_ended(context, self._leave)

    def _leave(self) -> None:
        self._count -= 1


def check_request_id(request_id: str) -> None:
    if len(request_id) > LONGEST_REQUEST_ID:
        raise UsageError(f"request_id may have at most {LONGEST_REQUEST_ID} characters.")
