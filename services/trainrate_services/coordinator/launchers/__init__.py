"""A launcher answers one question: where is a worker for this workload on this node?"""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from trainrate.errors import JobError
from trainrate.v1.workload_pb2 import DescribeRequest, DescribeResponse


class Unreachable(JobError):
    cause = "lost"


class Launcher(Protocol):
    @property
    def nodes(self) -> Mapping[str, list[str]]:
        """The workloads that each node can run."""

    async def describe(
        self, workload: str, node: str, request: DescribeRequest
    ) -> DescribeResponse:
        """As the worker's `Describe`, without having to start one."""

    def worker(self, workload: str, node: str) -> AbstractAsyncContextManager[str]:
        """A worker's address, which holds until the context ends."""
