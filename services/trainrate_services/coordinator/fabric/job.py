"""A fabric test as a job. Unlike a process group, it goes on without a node that fails."""

import asyncio
import ipaddress
import logging
import statistics
from collections.abc import Collection, Mapping
from contextlib import suppress

import grpc

from trainrate.errors import JobError, Unsupported, UsageError
from trainrate.results.failures import own_failure
from trainrate.results.runs import fail, join_ranks
from trainrate.rpc.live import finishes_before
from trainrate.v1.event_pb2 import Progress
from trainrate.v1.fabric_pb2 import AbsentNode, EndRounds, Fabric, Round
from trainrate.v1.result_pb2 import Failure, Result, State
from trainrate.v1.workload_pb2 import FabricStepRequest
from trainrate_services.coordinator.fabric.conclusion import conclude
from trainrate_services.coordinator.fabric.driver import Driver, Reports
from trainrate_services.coordinator.fabric.planning import TOO_FEW_NODES, absent_node
from trainrate_services.coordinator.fabric.topology import leaf_switches
from trainrate_services.coordinator.job import Job, RunContext
from trainrate_services.coordinator.pacing import gather_paced
from trainrate_services.coordinator.plan import Assignment

# Beyond a step's own deadlines, for a node to answer.
_GRACE_SECONDS = 30
# For the last health readings.
_ENDING_SECONDS = 90
# The nodes that are ready wait for this part of the set-up's timeout.
_SETUP_SHARE = 0.75
_USUAL_ROUNDS = 10
_NO_ANSWER = Failure(
    cause="timeout", message="It did not answer in time. Run it again.", inconclusive=True
)
log = logging.getLogger(__name__)


class FabricJob(Job):
    def __init__(self, run: RunContext, assignment: Assignment, *, progress_interval: float):
        super().__init__(run, assignment, progress_interval=progress_interval)
        (self._index,) = assignment.indices
        self._planned = run.live.run.results[self._index]
        self._fabric = Fabric(
            bytes=1024 * self._planned.params.fields["kibibytes"].number_value,
            absent=self._planned.fabric.absent,
        )
        self._numbers = {part.request.node: number for number, part in enumerate(self._parts)}
        self._ended = [asyncio.Event() for _ in self._parts]
        self._absent: dict[str, AbsentNode] = {}
        self._is_concluded = False
        #: Why the test as a whole could not be made.
        self._failure: Failure | None = None

    async def step(self, requests: Mapping[str, FabricStepRequest], seconds: float) -> Reports:
        reports: Reports = {}

        async def ask(node: str, number: int) -> None:
            try:
                reports[node] = list((await self._remotes[number].step(requests[node])).nics)
            except grpc.aio.AioRpcError:
                await self._ended[number].wait()  # which says why

        async def take(node: str) -> None:
            number = self._numbers[node]
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds + _GRACE_SECONDS):
                    await finishes_before(ask(node, number), self._ended[number])
            # The job's end may overtake the reply to its last step.
            has_succeeded = self._received[number].get(0, Result()).state == State.STATE_SUCCEEDED
            if node not in reports and node not in self._absent and not has_succeeded:
                self._lose(node, _NO_ANSWER)

        await asyncio.gather(*(take(node) for node in requests if node not in self._absent))
        return {node: reports[node] for node in requests if node in reports}

    async def _follow_all(self) -> None:
        async def follow(number: int) -> None:
            await self._follow(number)
            self._ended[number].set()

        async def drive() -> None:
            try:
                await finishes_before(self._drive(), self._stop)
            except UsageError as error:  # the topology does not fit the NICs that were found
                self._failure = own_failure(Unsupported(str(error)))
            except Exception as error:
                if not isinstance(error, JobError):
                    log.exception("Run %s: the fabric test was aborted", self._live.run.run_id)
                self._failure = own_failure(error)
            self._stop.set()

        await asyncio.gather(gather_paced(follow, sorted(self._remotes)), drive())

    async def _drive(self) -> None:
        topology = self._live.run.suite.topology
        leaf_of = leaf_switches(topology, list(self._numbers)) if topology else lambda *_: ""
        hosts = self._hosts()
        driver = Driver(self._fabric, self, hosts)
        await driver.list_nics(leaf_of, _SETUP_SHARE * self._planned.options.setup_timeout)
        self._check_set_up(hosts)
        await driver.run(self._report_round)
        await asyncio.to_thread(conclude, self._fabric)
        self._is_concluded = True
        ending = {node: FabricStepRequest(end=EndRounds()) for node in self._numbers}
        await self.step(ending, 0)
        await self._await_ends([node for node in self._numbers if node not in self._absent])

    def _hosts(self) -> dict[str, str]:
        hosts = {
            self._parts[n].request.node: r.reached_at for n, r in sorted(self._remotes.items())
        }
        local = [node for node, host in hosts.items() if _is_loopback(host)]
        for node in local if len(local) < len(hosts) else ():
            why = f"Other nodes cannot reach it at {hosts.pop(node)}. Give its network address."
            self._lose(node, Failure(cause="unsupported", message=why))
        if len(hosts) < 2:
            raise _error(TOO_FEW_NODES)
        return hosts

    def _check_set_up(self, asked: Collection[str]) -> None:
        """A node that was planned from afar may only now find that it lacks an interface."""
        for node, absent in self._absent.items():
            if node in asked and absent.cause == "unsupported":
                raise Unsupported(absent.message)
        if len({nic.node for nic in self._fabric.nics}) < 2:
            raise _error(TOO_FEW_NODES)

    async def _await_ends(self, nodes: list[str]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_ENDING_SECONDS):
                for node in nodes:
                    await self._ended[self._numbers[node]].wait()

    def _on_failed(self, number: int, loss: Failure | None = None) -> None:
        self._losses += filter(None, [loss])
        result = self._received[number].get(0, Result())
        if loss or result.HasField("failure"):
            self._lose(self._parts[number].request.node, loss or result.failure)

    def _lose(self, node: str, why: Failure) -> None:
        """A later reason replaces a step's timeout, which is only a symptom."""
        if node not in self._absent:
            self._absent[node] = self._fabric.absent.add()
        self._absent[node].CopyFrom(absent_node(node, why))

    def _report(self, progress: Progress) -> None:
        """One node's progress says nothing of the test's."""

    def _report_round(self, measured: Round) -> None:
        planned, rounds = self._planned, len(self._fabric.rounds)
        progress = Progress(
            index=self._index,
            rate=statistics.median(pair.bandwidth for pair in measured.pairs),
            ratio=rounds / max(_USUAL_ROUNDS, rounds + 1),
        )
        for field in ("workload", "node", "device", "unit"):
            setattr(progress, field, getattr(planned, field))
        self._live.report(progress)

    def _end_results(self) -> None:
        if not self._open_indices():
            return
        result = Result()
        result.CopyFrom(self._planned)
        result.ClearField("warnings")
        if parts := [given[0] for given in self._received if given]:
            joined = join_ranks(parts)
            for field in ("devices", "health", "transports", "warnings"):
                getattr(result, field).extend(getattr(joined, field))
            described = next((part for part in parts if part.HasField("software")), Result())
            result.software.CopyFrom(described.software)
        result.data.source = "synthetic"
        result.fabric.CopyFrom(self._fabric)
        if self._failure:
            fail(result, self._failure)
        elif not self._is_concluded:
            result.state = State.STATE_CANCELLED
        elif self._fabric.bandwidth:
            result.state = State.STATE_SUCCEEDED
            result.rate.value = self._fabric.bandwidth
        else:
            fail(result, _nothing_connects(self._fabric))
        if self._live.cancelled.is_set() and not self._is_concluded:
            result.fabric.ClearField("absent")
        self._run.annotate(result, self._index)
        self._live.end(self._index, result)


def _nothing_connects(fabric: Fabric) -> Failure:
    errors = [pair.error for each in fabric.rounds for pair in each.pairs if pair.error]
    message = (
        "No pair of nodes could exchange data. Check that no firewall lies between them, or name "
        f"other interfaces. {statistics.mode(errors) if errors else ''}"
    )
    return Failure(cause="lost", message=message.strip(), inconclusive=True)


def _error(failure: Failure) -> JobError:
    error = JobError.of(failure.cause, failure.message)
    error.inconclusive = failure.inconclusive
    return error


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
