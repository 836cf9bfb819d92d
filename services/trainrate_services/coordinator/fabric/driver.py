"""Takes a fabric test's nodes through the rounds that `rounds.next_round` chooses."""

import asyncio
import math
import secrets
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Protocol

from trainrate.results.grouping import grouped
from trainrate.v1.fabric_pb2 import (
    Connection,
    ConnectPairs,
    Fabric,
    ListNics,
    MeasurePairs,
    NicReport,
    Round,
)
from trainrate.v1.workload_pb2 import FabricStepRequest
from trainrate_services.coordinator.fabric.rounds import next_round

# The size is a power of two that takes about this long, so that latency plays no part.
_TRANSFER_SECONDS, _SLOW_TRANSFER_SECONDS = 0.2, 0.6
_FIRST_BYTES, _MOST_BYTES = 2**17, 2**28
# In transfers of a healthy pair: a link at a fifteenth of its speed counts as cut.
_TIMEOUT_TRANSFERS, _ROUND_TRANSFERS = 15, 16
_SHORTEST_TIMEOUT, _FIRST_TIMEOUT, _SHORTEST_ROUND = 3.0, 15.0, 2.0
# The calls to a fleet's nodes leave one by one, and a round must outlast that by far.
_SECONDS_FOR_A_NODE = 0.01
# NCCL's first communicator has taken a minute.
_CONNECT_SECONDS = {"gloo": (10.0, 5.0), "nccl": (120.0, 20.0)}
_NO_PORT = "It has no active NIC on this rail, as most nodes do."

Reports = dict[str, list[NicReport]]


class Nodes(Protocol):
    async def step(self, requests: Mapping[str, FabricStepRequest], seconds: float) -> Reports:
        """All at once. A node that fails, or takes much longer, is absent from then on."""


class Driver:
    def __init__(self, fabric: Fabric, nodes: Nodes, hosts: Mapping[str, str]) -> None:
        """`fabric.bytes` is 0 if the size is to be found."""
        self._fabric, self._nodes, self._hosts = fabric, nodes, hosts
        self._rendezvous: dict[int, str] = {}
        #: How long a healthy pair takes for a transfer; 0 until one has been seen.
        self._transfer = 0.0

    async def list_nics(self, leaf_of: Callable[[str, str], str], seconds: float) -> None:
        hosts = list(self._hosts.values())
        peers = dict(zip(self._hosts, hosts[1:] + hosts[:1], strict=True))
        asked = {n: FabricStepRequest(list_nics=ListNics(peer=peer)) for n, peer in peers.items()}
        listed = await self._nodes.step(asked, seconds)
        rails = grouped((nic for nics in listed.values() for nic in nics), lambda nic: nic.rail)
        # A node that lacks one of these has a dead NIC, which it could not list.
        usual = {
            rail: NicReport(rail=rail, interface=statistics.mode(nic.interface for nic in nics))
            for rail, nics in rails.items()
            if 2 * len(nics) > len(listed)
        }
        for node, nics in listed.items():
            for rail, nic in sorted((usual | {nic.rail: nic for nic in nics}).items()):
                if nic.port:
                    self._rendezvous[len(self._fabric.nics)] = f"{self._hosts[node]}:{nic.port}"
                leaf = leaf_of(node, nic.interface)
                self._fabric.nics.add(
                    node=node, interface=nic.interface, rail=rail, switch=leaf, device=nic.device
                )

    async def run(self, on_round: Callable[[Round], None]) -> None:
        fabric = self._fabric
        finds_size, fabric.bytes = not fabric.bytes, fabric.bytes or _FIRST_BYTES
        while chosen := await asyncio.to_thread(next_round, fabric):
            await self._connect(chosen)
            await self._measure(chosen)
            if not self._transfer:
                await self._calibrate(chosen, finds_size=finds_size)
            fabric.rounds.append(chosen)
            on_round(chosen)

    async def _calibrate(self, first: Round, *, finds_size: bool) -> None:
        """Sizes and deadlines follow from the first round, which is taken again if they change."""
        fabric = self._fabric
        while rates := [pair.bandwidth for pair in first.pairs if pair.bandwidth]:
            rate = statistics.median_high(rates)
            size = 2 ** round(math.log2(min(rate * _TRANSFER_SECONDS, _MOST_BYTES)))
            if not finds_size or size <= fabric.bytes:
                self._transfer = fabric.bytes / rate
                if first.saturate and self._transfer > _SLOW_TRANSFER_SECONDS:
                    await self._measure(first)  # it had too few transfers
                return
            fabric.bytes = size
            await self._measure(first)

    async def _connect(self, chosen: Round) -> None:
        nics, key = self._fabric.nics, secrets.token_hex(8)
        backend = "nccl" if any(nic.device.startswith("cuda") for nic in nics) else "gloo"
        timeout = _CONNECT_SECONDS[backend][bool(self._fabric.rounds)]
        timeout += _SECONDS_FOR_A_NODE * len(self._hosts)
        steps: defaultdict[str, ConnectPairs] = defaultdict(lambda: ConnectPairs(timeout=timeout))
        for pair in chosen.pairs:
            if not {pair.first, pair.second} <= self._rendezvous.keys():
                pair.error = _NO_PORT
                continue
            for rank, nic in enumerate((nics[pair.first], nics[pair.second])):
                steps[nic.node].connections.append(
                    Connection(
                        rail=nic.rail,
                        rank=rank,
                        rendezvous=self._rendezvous[pair.first],
                        key=f"{key}-{pair.first}",
                    )
                )
        asked = {node: FabricStepRequest(connect=step) for node, step in steps.items()}
        self._record(chosen, await self._nodes.step(asked, timeout))

    async def _measure(self, chosen: Round) -> None:
        fabric, transfer = self._fabric, self._transfer
        shortest = _SHORTEST_ROUND + _SECONDS_FOR_A_NODE * len(self._hosts)
        step = MeasurePairs(
            bytes=fabric.bytes,
            saturate=chosen.saturate,
            seconds=max(shortest, _ROUND_TRANSFERS * (transfer or _TRANSFER_SECONDS)),
            timeout=max(shortest, _SHORTEST_TIMEOUT, _TIMEOUT_TRANSFERS * transfer),
        )
        if not transfer:
            step.timeout = _FIRST_TIMEOUT + fabric.bytes / _FIRST_BYTES / 4
        ends = (end for pair in chosen.pairs if not pair.error for end in (pair.first, pair.second))
        asked = {fabric.nics[end].node: FabricStepRequest(measure=step) for end in ends}
        self._record(chosen, await self._nodes.step(asked, 2 * (step.seconds + 2 * step.timeout)))

    def _record(self, chosen: Round, reports: Reports) -> None:
        """Both ends time the same transfers, and the slower reading counts."""
        by_nic = {(node, each.rail): each for node, own in reports.items() for each in own}
        lost = NicReport(error="One of its nodes was lost.")
        for pair in chosen.pairs:
            nics = self._fabric.nics[pair.first], self._fabric.nics[pair.second]
            ends = [by_nic.get((nic.node, nic.rail), lost) for nic in nics]
            pair.error = pair.error or ends[0].error or ends[1].error
            pair.bandwidth = 0 if pair.error else min(end.bandwidth for end in ends)
            pair.latency = 0 if pair.error else max(end.latency for end in ends)
