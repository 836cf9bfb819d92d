"""The command's end of the socket: the processes that train, and those that crash."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from trainrate.hooks.channel import Answer, Crash, Hello, Profiled, Report, Stopping, decode, encode

_LONGEST_MESSAGE = 2**28


@dataclass(eq=False)
class Rank:
    hello: Hello
    _writer: asyncio.StreamWriter
    #: None follows its last message.
    messages: asyncio.Queue[Report | Profiled | None] = field(default_factory=asyncio.Queue)
    has_left: asyncio.Event = field(default_factory=asyncio.Event)

    def answer(self, answer: Answer) -> None:
        if not self._writer.is_closing():
            self._writer.write(encode(answer))


class Ranks:
    """The first process that steps is measured, with the others of its process group."""

    def __init__(self) -> None:
        self.members: list[Rank] = []
        self.crashes: list[Crash] = []
        #: How many processes took steps, and are not members.
        self.strangers = 0
        self.are_stopping = False
        #: What strangers are told.
        self.dismissal = Answer("ignore")
        self._is_open = True
        self._has_one, self._has_all = asyncio.Event(), asyncio.Event()
        self._connections: dict[asyncio.Task[object] | None, asyncio.StreamWriter] = {}

    @asynccontextmanager
    async def listening(self, path: Path) -> AsyncIterator[None]:
        server = await asyncio.start_unix_server(self._serve, path, limit=_LONGEST_MESSAGE)
        try:
            yield
        finally:
            server.close()
            for writer in self._connections.values():
                writer.close()
            await asyncio.gather(*filter(None, self._connections))

    async def gather(self, patience: float) -> None:
        """Ranks on other nodes never come."""
        await self._has_one.wait()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_all.wait(), patience)
        self._is_open = False

    async def leave_within(self, seconds: float) -> None:
        """They may outlive the command, as where rank 0 has started the others."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for rank in self.members:
                    await rank.has_left.wait()

    def answer(self, answer: Answer) -> None:
        for rank in self.members:
            rank.answer(answer)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections[asyncio.current_task()] = writer
        rank = None
        with suppress(ConnectionError):
            while (line := await reader.readline()).endswith(b"\n"):
                message = decode(line)
                if isinstance(message, Hello):
                    rank = self._admit(Rank(message, writer))
                elif isinstance(message, Crash):
                    self.crashes.append(message)
                elif isinstance(message, Stopping):
                    self.are_stopping = True
                elif rank:
                    rank.messages.put_nowait(message)
        if rank:
            rank.messages.put_nowait(None)
            rank.has_left.set()
        writer.close()

    def _admit(self, rank: Rank) -> Rank | None:
        hello, others = rank.hello, [member.hello for member in self.members]
        if not self._is_open or any(
            other.rank == hello.rank or other.world_size != hello.world_size for other in others
        ):
            self.strangers += 1
            rank.answer(self.dismissal)
            return None
        self.members = sorted([*self.members, rank], key=lambda member: member.hello.rank)
        self._has_one.set()
        if len(self.members) == hello.world_size:
            self._has_all.set()
        return rank
