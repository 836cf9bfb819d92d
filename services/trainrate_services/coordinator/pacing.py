"""Work for many nodes, started so that the coordinator goes on answering calls."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
# About as many passes of the event loop as it takes to answer a call.
_PASSES = 10


async def make_way() -> None:
    """Between two starts, so that a call waits for one of them and not for a thousand."""
    for _ in range(_PASSES):
        await asyncio.sleep(0)


class Turnstile:
    """Lets a crowd through one by one, as when a fleet's jobs all end at once."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    async def pass_through(self) -> None:
        async with self._lock:
            await make_way()


async def gather_paced(
    work: Callable[[Item], Coroutine[Any, Any, Outcome]], items: Iterable[Item]
) -> list[Outcome]:
    """Side by side, started one by one. An error ends the rest."""
    tasks: list[asyncio.Task[Outcome]] = []
    try:
        async with asyncio.TaskGroup() as group:
            for item in items:
                if tasks:
                    await make_way()
                tasks.append(group.create_task(work(item)))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]
