"""The outcome of a fabric test, as brief for a fleet as for two nodes."""

import statistics
from collections import Counter
from collections.abc import Iterable, Sequence

from rich.console import Console

from trainrate.analysis.findings import counted, listing
from trainrate.analysis.links import blind_spot
from trainrate.results.grouping import grouped
from trainrate.v1.fabric_pb2 import Fabric, Nic, Uplink
from trainrate.v1.result_pb2 import Result, State
from trainrate_services.cli.findings import print_section
from trainrate_services.cli.terminal import make_table

RAIL_COLUMNS = ("rail", "NICs", "bandwidth", "lowest", "latency", "highest")
_STATUSES = ("cleared", "slow", "cut", "untested")


def print_fabric(console: Console, result: Result) -> None:
    """Prints nothing for a result of another workload."""
    fabric = result.fabric
    if fabric.nics:
        console.print(f"\n{result.name}: {scope(fabric)}", style="bold", soft_wrap=True)
        console.print(make_table(RAIL_COLUMNS, rail_rows(fabric)))
        console.print(uplinks_in_words(fabric), soft_wrap=True)
    print_section(console, "Slow links", (link.message for link in fabric.slow_links))
    print_section(console, "Not tested", (part.message for part in fabric.untested))
    print_section(console, "Absent nodes", absent_nodes(fabric))
    has_findings = fabric.slow_links or fabric.untested or fabric.absent
    if fabric.nics and result.state == State.STATE_SUCCEEDED and not has_findings:
        console.print("No link is slow.", style="bold green")
    if limit := blind_spot(fabric):
        console.print(limit, soft_wrap=True)


def scope(fabric: Fabric) -> str:
    nodes = counted(len({nic.node for nic in fabric.nics}), "node")
    unit, factor = ("MiB", 2**20) if fabric.bytes >= 2**20 else ("KiB", 2**10)
    size = f"{fabric.bytes / factor:,.4g} {unit}"
    rounds = counted(len(fabric.rounds), "round")
    return f"{counted(len(fabric.nics), 'NIC')} on {nodes}, in {rounds} with transfers of {size}"


def rail_rows(fabric: Fabric) -> list[list[str]]:
    """The median and the worst of each rail's NICs."""
    rows = []
    for _, nics in sorted(grouped(fabric.nics, lambda nic: nic.rail).items()):
        rates = [nic.bandwidth for nic in nics if nic.bandwidth > 0]
        times = [nic.latency for nic in nics if nic.latency > 0]
        rows.append(
            [
                rail_name(nics),
                _tally(nics),
                *(bit_rate(pick(rates)) if rates else "" for pick in (statistics.median, min)),
                *(latency(pick(times)) if times else "" for pick in (statistics.median, max)),
            ]
        )
    return rows


def rail_name(nics: Iterable[Nic]) -> str:
    return listing((nic.interface or "default" for nic in nics), 3)


def uplinks_in_words(fabric: Fabric) -> str:
    if fabric.uplinks:
        return f"Uplinks: {_tally(fabric.uplinks)}."
    if any(nic.switch for nic in fabric.nics):
        return "No uplink lies between these nodes."
    return "No uplink was named: give a topology to test each leaf's."


def absent_nodes(fabric: Fabric) -> list[str]:
    alike = grouped(fabric.absent, lambda absent: (absent.cause, absent.message))
    return [
        f"{listing(absent.node for absent in same)}: {cause}. {message}"
        for (cause, message), same in alike.items()
    ]


def bit_rate(bytes_per_second: float) -> str:
    """In bits, as links are rated."""
    bits = 8 * bytes_per_second
    prefix, size = next((p for p in (("G", 1e9), ("M", 1e6)) if bits >= p[1]), ("k", 1e3))
    return f"{bits / size:,.{1 if bits >= 100 * size else 2}f} {prefix}bit/s"


def latency(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:,.2f} ms"


def _tally(parts: Sequence[Nic] | Sequence[Uplink]) -> str:
    counts = Counter(part.status or "untested" for part in parts)
    order = dict.fromkeys([*_STATUSES, *counts])
    return ", ".join(f"{counts[status]:,} {status}" for status in order if counts[status])
