"""The page to send to a vendor: what to do about each node, and then the evidence."""

import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trainrate.analysis.diagnose import Diagnosis
from trainrate.analysis.findings import counted, listing, outcome, shorten
from trainrate.analysis.measurements import Measurement, by_node
from trainrate.analysis.nodes import examine_run
from trainrate.files.values import spell
from trainrate.hardware.floors import floor_for
from trainrate.hardware.health.limits import PORT_ERRORS
from trainrate.hardware.health.node import is_same
from trainrate.results.fabric import is_fabric, node_results
from trainrate.results.grouping import grouped
from trainrate.results.place import Place
from trainrate.results.work import work_name
from trainrate.v1.fabric_pb2 import Nic
from trainrate.v1.health_pb2 import GpuHealth, Health, PortHealth
from trainrate.v1.result_pb2 import NodeVerdict, Result, Run, Software
from trainrate_services.cli.commands.report.page import log_tail, page_templates
from trainrate_services.cli.commands.report.wording import Column, Table
from trainrate_services.cli.fabric import bit_rate, latency
from trainrate_services.cli.terminal import amount

#: The most serious first.
_ACTIONS = {
    "replace": "Replace the faulty part",
    "check_power": "Check the power supplies and cables",
    "check_cooling": "Check the cooling",
    "check_link": "Check the links: slots, risers, cables and ports",
    "reboot": "Reboot, and test again",
    "reset_gpu": "Reset the GPU, and test again",
    "fix_software": "Correct the software or its settings",
    "retest": "Test again",
}
_COUNTERS = {
    "corrected ECC": "ecc_corrected",
    "uncorrected ECC": "ecc_uncorrected",
    "remapped rows": "remapped_rows",
    "retired pages": "retired_pages",
    "PCIe replays": "pcie_replays",
    "active NVLinks": "active_nvlinks",
}
# A job that ran out of memory or time says nothing against its GPU.
_DEVICE_CAUSES = ("wrong_result", "device_error", "unusable_device")
_BROKEN = ("fail", "at fault", "lost", "down", "slow", "cut")


def render_page(
    run: Run, command: str, baseline: Run | None = None, fail_below: float | None = None
) -> str:
    """Of a judged run. The `baseline` that it was judged by shows which GPUs fell behind that."""
    diagnosis, machines = examine_run(run, baseline, fail_below)
    fleet = _Fleet(run, diagnosis)
    nodes = [_Node(each, machines.get(each.node, each.node), fleet) for each in run.verdicts]
    order = [*_ACTIONS.values()].index
    rejected = [node for node in nodes if node.verdict.verdict != "pass"]
    rejected.sort(key=lambda node: (node.verdict.verdict != "fail", order(node.action)))
    counts = Counter(verdict.verdict for verdict in run.verdicts)
    templates = page_templates(Path(__file__).with_name("templates"))
    templates.globals |= {"shorten": shorten, "log_tail": log_tail}
    return templates.get_template("accept.html").render(
        run=run,
        title=nodes[0].name if len(nodes) == 1 else counted(len(nodes), "node"),
        outcome=outcome(failed=counts["fail"], doubted=rejected or not nodes),
        counts=counts,
        rejected=rejected,
        by_action=grouped(rejected, lambda node: (node.verdict.verdict, node.action)),
        passed=[node for node in nodes if node.verdict.verdict == "pass"],
        hardware=_models(gpu for node in nodes for gpu in node.gpus),
        period=_period(run.results),
        ordered={f.name: spell(value) for f, value in run.suite.acceptance.expect.ListFields()},
        command=command,
    )


class _Fleet:
    def __init__(self, run: Run, diagnosis: Diagnosis) -> None:
        self.health = diagnosis.health
        self.measurements = by_node(
            m for m in diagnosis.measurements if not is_fabric(m.results[0])
        )
        self.readings = grouped((h for r in run.results for h in r.health), lambda h: h.node)
        self.results = defaultdict[str, list[Result]](list)
        self.nics: dict[str, list[Nic]] = {}
        for result in run.results:
            parts = node_results(result) if is_fabric(result) else {}
            for node in result.place.nodes:
                self.results[node].append(parts.get(node, result))
            self.nics |= grouped(result.fabric.nics, lambda nic: nic.node)
        links = (*diagnosis.slow_links, *diagnosis.links.doubts)
        self.need_partners = {node for link in links for node in link.place.nodes}
        failures = (job for job in diagnosis.failures if job.cause in _DEVICE_CAUSES)
        self.blamed = {finding.place for finding in (*diagnosis.faults, *failures)}
        self.blamed |= {m.place for fault in diagnosis.floors.faults for m in fault.evidence}
        alike = grouped(diagnosis.measurements, lambda m: (m.work, m.hardware.kind))
        self._peers = {
            key: (np.array([m.log for m in same]), np.array([hash(m.place.nodes) for m in same]))
            for key, same in alike.items()
        }

    def peers_rate(self, own: Measurement) -> float | None:
        """The median on other nodes, or else on its node's other devices."""
        logs, nodes = self._peers[own.work, own.hardware.kind]
        others = logs[nodes != hash(own.place.nodes)]
        if not others.size:
            others = np.delete(logs, np.argmax(logs == own.log))
        return math.exp(np.median(others)) if others.size else None


@dataclass
class _Gpu:
    #: Its first reading, which names it even if it was lost later; and the node's merged one.
    first: GpuHealth
    last: GpuHealth
    #: Such as `cuda:0`, if a job saw it.
    device: str = ""
    mark: str = ""

    @property
    def name(self) -> str:
        return self.device or f"GPU {self.first.index}"


class _Node:
    def __init__(self, verdict: NodeVerdict, machine: str, fleet: _Fleet) -> None:
        self.verdict, self.name, self._fleet = verdict, verdict.node, fleet
        self._needs_partners = machine in fleet.need_partners
        self.action = _ACTIONS.get(verdict.action, _ACTIONS["retest"])
        self.results, self._measured = fleet.results[self.name], fleet.measurements.get(machine, [])
        self._readings = sorted(fleet.readings.get(self.name, []), key=lambda h: h.time.seconds)
        self._merged = fleet.health[machine].reading if machine in fleet.health else Health()
        self.findings = [c for c in verdict.checks if c.finding and c.status != "not_checked"]
        self.gpus = self._find_gpus()
        for gpu in self.gpus:
            address = gpu.first.pci_address
            found = {c.status for c in self.findings if address and c.pci_address == address}
            if gpu.last.lost or (gpu.first.HasField("index") and not gpu.last.HasField("index")):
                gpu.mark = "lost"
            elif "fail" in found or Place.on(machine, gpu.device) in fleet.blamed:
                gpu.mark = "at fault"
            elif "unknown" in found:
                gpu.mark = "in doubt"
        self.marked = {Place.on(self.name, gpu.device) for gpu in self.gpus if gpu.mark}

    def _find_gpus(self) -> list[_Gpu]:
        """Other devices than NVIDIA's are known from their jobs alone."""
        gpus: list[_Gpu] = []
        for read in (gpu for reading in self._readings for gpu in reading.gpus):
            if not any(is_same(gpu.first, read) for gpu in gpus):
                last = next((g for g in self._merged.gpus if is_same(g, read)), GpuHealth())
                gpus.append(_Gpu(read, last))
        devices = (d for result in self.results for d in result.devices if d.node == self.name)
        for device in {device.uuid or device.name: device for device in devices}.values():
            seen = GpuHealth(model=device.model, uuid=device.uuid, pci_address=device.pci_address)
            if gpu := next((g for g in gpus if seen.uuid and g.first.uuid == seen.uuid), None):
                gpu.device = device.name
            elif device.model and all(gpu.device != device.name for gpu in gpus):
                gpus.append(_Gpu(seen, GpuHealth(), device.name))
        return gpus

    @property
    def models(self) -> str:
        return _models(self.gpus)

    @property
    def reasons(self) -> list[str]:
        """Less those that the table of checks shows."""
        told = [check.finding for check in self.findings]
        return [text for text in self.verdict.reasons if not any(each in text for each in told)]

    @property
    def not_checked(self) -> str:
        names = (check.name for check in self.verdict.checks if check.status == "not_checked")
        return ", ".join(dict.fromkeys(names))

    def facts(self) -> dict[str, str]:
        host = self._merged.host
        software = next((r.software for r in self.results if r.software.torch), Software())
        return {
            "Tested": _period(self.results),
            "Speed held against": ", ".join(self.verdict.basis) or "nothing",
            "CPU": host.cpu_model + f", {host.cpus} logical CPUs" * bool(host.cpus),
            "Memory": f"{host.memory_bytes / 2**30:,.1f} GiB" * bool(host.memory_bytes),
            "Kernel": host.kernel,
            "trainrate": software.trainrate,
            "torch": software.torch,
        }

    def check_table(self) -> Table:
        order = {"fail": 0, "unknown": 1}
        checks = sorted(self.findings, key=lambda check: order.get(check.status, len(order)))
        return Table(
            _texts("check", (check.name for check in checks)),
            _badges("status", [check.status for check in checks]),
            _texts("found", (check.finding for check in checks)),
            _texts("remedy", (check.remedy for check in checks)),
        )

    def gpu_table(self) -> Table:
        fields = {"model": "model", "serial number": "serial", "UUID": "uuid"}
        fields |= {"PCI address": "pci_address", "VBIOS": "vbios", "driver": "driver"}
        return Table(
            _texts("device", (gpu.name for gpu in self.gpus)),
            _badges("state", [gpu.mark for gpu in self.gpus]),
            *(_texts(t, (getattr(gpu.first, f) for gpu in self.gpus)) for t, f in fields.items()),
        )

    def counter_table(self) -> Table:
        gpus = [gpu for gpu in self.gpus if gpu.first.HasField("index")]
        changes = (
            Column(title, [_change(_known(g.first, field), _known(g.last, field)) for g in gpus])
            for title, field in _COUNTERS.items()
        )
        links = (_link(gpu.last) for gpu in gpus)
        return Table(_texts("device", (gpu.name for gpu in gpus)), *changes, _texts("PCIe", links))

    def port_table(self) -> Table:
        first = {k: port for h in reversed(self._readings) for k, port in h.ports.items()}
        names = sorted(first, key=lambda name: (len(name), name))
        pairs = [(first[name], self._merged.ports.get(name, PortHealth())) for name in names]
        states = [last.state or "lost" for _, last in pairs]
        return Table(
            _texts("port", names),
            _badges("state", ["" if state == "active" else state for state in states]),
            _texts("link", (port.link_layer for port, _ in pairs)),
            _texts("GUID", (port.guid for port, _ in pairs)),
            Column(
                "Gb/s", [_change(*(_known(p, "gigabits_per_second") for p in ps)) for ps in pairs]
            ),
            *(
                Column(name, [_change(*(port.counters.get(name) for port in ps)) for ps in pairs])
                for name in PORT_ERRORS
            ),
        )

    def nic_table(self) -> Table:
        nics = self._fleet.nics.get(self.name, [])
        return Table(
            _texts("interface", (nic.interface for nic in nics)),
            _badges("state", ["" if nic.status == "cleared" else nic.status for nic in nics]),
            _texts("device", (nic.device for nic in nics)),
            _texts("leaf", (nic.switch for nic in nics)),
            Column("bandwidth", [bit_rate(n.bandwidth) if n.bandwidth else "" for n in nics]),
            Column("latency", [latency(n.latency) if n.latency else "" for n in nics]),
        )

    def rate_table(self) -> Table:
        """For each workload, its slowest device."""
        by_work = grouped(self._measured, lambda measured: measured.work).values()
        rows = [min(same, key=lambda measured: measured.log) for same in by_work]
        rates, peers = [math.exp(row.log) for row in rows], [*map(self._fleet.peers_rate, rows)]
        floors = [f.rate if (f := floor_for(row.results[0])) else None for row in rows]

        def against(title: str, others: Sequence[float | None]) -> tuple[Column, Column]:
            gaps = [f"{r / o - 1:+.1%}" if o else "" for r, o in zip(rates, others, strict=True)]
            amounts = [amount(other) if other else "" for other in others]
            return Column(title, amounts), Column(f"vs {title}", gaps)

        return Table(
            _texts("workload", (row.name for row in rows)),
            _texts("slowest", (_devices(row.place) for row in rows)),
            Column("rate", [amount(rate) for rate in rates]),
            _texts("unit", (f"{row.results[0].unit}/s" for row in rows)),
            *against("peers", peers),
            *against("floor", floors),
        )

    def burn_ins(self) -> dict[str, list[Result]]:
        traced = (r for r in self.results if any(w.seconds and not w.warmup for w in r.windows))
        return grouped((result for result in traced if result.options.burn_in), work_name)

    def failures(self) -> list[tuple[str, Result]]:
        """One job for each message, with the names and devices of all that gave it."""
        failed = (result for result in self.results if result.HasField("failure"))
        return [
            (f"{listing(map(work_name, s))} on {listing(_devices(Place.of(r)) for r in s)}", s[0])
            for s in grouped(failed, lambda r: (r.failure.cause, r.failure.message)).values()
        ]

    def command(self, command: str) -> str:
        """The run's, for this node alone, unless it takes others to test its links."""
        if self._needs_partners:
            return command
        words = shlex.split(command)
        while "--nodes" in words:
            del words[words.index("--nodes") : words.index("--nodes") + 2]
        is_remote = not {"--target", "--slurm", "--ssh"}.isdisjoint(words)
        return shlex.join([*words, "--nodes", self.name] if is_remote else words)


def _texts(title: str, cells: Iterable[str]) -> Column:
    return Column(title, list(cells), numeric=False)


def _badges(title: str, cells: list[str]) -> Column:
    return Column(title, cells, numeric=False, badges=["broken" * (c in _BROKEN) for c in cells])


def _known(message: GpuHealth | PortHealth, field: str) -> float | None:
    return getattr(message, field) if message.HasField(field) else None  # type: ignore[arg-type]


def _change(before: float | None, after: float | None) -> str:
    texts = ["not read" if value is None else f"{value:,.15g}" for value in (before, after)]
    return " → ".join(texts) if before != after else texts[0] * (before is not None)


def _link(gpu: GpuHealth) -> str:
    link = f"generation {gpu.pcie_generation}, x{gpu.pcie_width}"
    return f"{link} at {gpu.utilization_ratio:.0%} load" * bool(gpu.pcie_generation)


def _devices(place: Place) -> str:
    if place.is_multi_node:
        return counted(len(place.nodes), "node")
    return (
        counted(place.world_size, "device") if place.world_size > 1 else place.device or place.node
    )


def _models(gpus: Iterable[_Gpu]) -> str:
    counts = Counter(gpu.first.model for gpu in gpus if gpu.first.model)
    return listing(f"{count:,} × {model}" for model, count in counts.most_common())


def _period(results: Sequence[Result]) -> str:
    times = [t for r in results for t in (r.started, r.finished) if t.seconds]
    ends = [pick(times, key=lambda t: t.seconds).ToDatetime() for pick in (min, max) if times]
    return " to ".join(dict.fromkeys(f"{end:%Y-%m-%d %H:%M}" for end in ends)) + " UTC" * bool(ends)
