"""`Status` answers, put together from results that are serialized already.

Copying a thousand results into a response and serializing that takes some 50 ms each time, in
which the coordinator does nothing else.
"""

from collections.abc import Iterable
from copy import copy
from typing import cast

from google.protobuf.empty_pb2 import Empty

from trainrate.rpc.live import LiveRun
from trainrate.v1.coordinator_pb2 import CoordinatorServiceStatusResponse
from trainrate.v1.event_pb2 import Progress
from trainrate.v1.result_pb2 import Result, Run, State
from trainrate_services.coordinator.store import head_of

_LENGTH_DELIMITED = 2


class LiveStatus:
    """Without the windows. A result of a run at work changes only when its state does."""

    def __init__(self, live: LiveRun) -> None:
        self._live = live
        self._states = [State.STATE_UNSPECIFIED] * len(live.run.results)
        self._results = [b""] * len(live.run.results)

    def response(self) -> CoordinatorServiceStatusResponse:
        run = self._live.run
        for index, result in enumerate(run.results):
            if result.state != self._states[index]:
                self._states[index], self._results[index] = result.state, _in_brief(result)
        return status_response(head_of(run), self._results, self._live.progress.values())


def status_response(
    head: bytes, results: Iterable[bytes], progress: Iterable[Progress] = ()
) -> CoordinatorServiceStatusResponse:
    """Only fit to be sent. `head` is the run without its results."""
    pieces = [head]
    for result in results:
        pieces += _header(Run.RESULTS_FIELD_NUMBER, len(result)), result
    start = _header(CoordinatorServiceStatusResponse.RUN_FIELD_NUMBER, sum(map(len, pieces)))
    rest = CoordinatorServiceStatusResponse(progress=progress).SerializeToString()
    # A message carries the fields that it does not know along unread.
    carrier = Empty.FromString(b"".join([start, *pieces, rest]))
    return cast(CoordinatorServiceStatusResponse, carrier)


def _in_brief(result: Result) -> bytes:
    brief = copy(result)
    brief.ClearField("windows")
    return brief.SerializeToString()


def _header(field: int, length: int) -> bytes:
    """What precedes a nested message: its field's number (below 16), and its length as a varint."""
    header = [field << 3 | _LENGTH_DELIMITED]
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length])
