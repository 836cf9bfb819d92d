"""Whose turn it is: each node works on one job at a time, and only so many nodes at once."""

import heapq
import itertools
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field


@dataclass(eq=False)
class Turn:
    nodes: Collection[str]
    on_granted: Callable[["Turn"], None] = field(repr=False)
    #: It had its nodes before a restart, so it has them still, whatever the limit is now.
    held: bool = False
    number: int = 0
    is_next: bool = False
    is_granted: bool = False
    has_left: bool = False


class Turns:
    """First come, first served. So the oldest job never waits for a younger one that is waiting.

    A job takes whole nodes, since two jobs would share a node's cores and buses.
    """

    def __init__(self, max_nodes: int) -> None:
        """0 is no limit. A team that is larger than the limit works alone."""
        self._max_nodes = max_nodes
        self.nodes_at_work = 0
        self._numbers = itertools.count()
        self._queues: defaultdict[str, OrderedDict[Turn, None]] = defaultdict(OrderedDict)
        self._changed: set[str] = set()
        #: A heap of those who are first on all of their nodes, and wait only for the limit.
        self._next: list[tuple[bool, int, Turn]] = []

    def join(self, turn: Turn) -> None:
        turn.number = next(self._numbers)
        for node in turn.nodes:
            self._queues[node][turn] = None
            if turn.held:
                self._queues[node].move_to_end(turn, last=False)
        self._changed.update(turn.nodes)

    def leave(self, turn: Turn) -> None:
        """After the work, or instead of it."""
        turn.has_left = True
        if turn.is_granted:
            self.nodes_at_work -= len(turn.nodes)
        for node in turn.nodes:
            del self._queues[node][turn]
            if not self._queues[node]:
                del self._queues[node]
        self._changed.update(turn.nodes)

    def grant(self) -> None:
        """Tell those whose turn has come since the last call."""
        for turn in {self._first(node) for node in self._changed if node in self._queues}:
            if not turn.is_next and all(self._first(node) is turn for node in turn.nodes):
                turn.is_next = True
                heapq.heappush(self._next, (not turn.held, turn.number, turn))
        self._changed.clear()
        while self._next and self._fits(turn := self._next[0][-1]):
            heapq.heappop(self._next)
            if not turn.has_left:
                turn.is_granted = True
                self.nodes_at_work += len(turn.nodes)
                turn.on_granted(turn)

    def _first(self, node: str) -> Turn:
        return next(iter(self._queues[node]))

    def _fits(self, turn: Turn) -> bool:
        if turn.held or turn.has_left or not self._max_nodes or not self.nodes_at_work:
            return True
        return self.nodes_at_work + len(turn.nodes) <= self._max_nodes
