"""Work for many nodes, started so that the coordinator goes on answering calls."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


async def gather_paced(
    work: Callable[[Item], Coroutine[Any, Any, Outcome]], items: Iterable[Item]
) -> list[Outcome]:
    """Side by side, with one start in each pass of the event loop. An error ends the rest."""
    tasks = []
    try:
        async with asyncio.TaskGroup() as group:
            for item in items:
                tasks.append(group.create_task(work(item)))
                await asyncio.sleep(0)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]
