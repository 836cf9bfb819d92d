"""What probes measure besides their rate: sweeps, pairs of devices, and further rates."""

from collections.abc import Iterator

from rich.console import Console, RenderableType
from rich.table import Table

from trainrate.results.peer_paths import path_name
from trainrate.v1.result_pb2 import Result
from trainrate_services.cli.terminal import make_table, number

_RATE = "_bytes_per_second"
_SIZES = (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10))


def print_probe_tables(console: Console, result: Result, title: str) -> None:
    """Nothing for a result that has none."""
    for heading, table in _tables(result):
        console.print(f"\n{title}: {heading}", style="bold")
        console.print(table)


def _tables(result: Result) -> Iterator[tuple[str, RenderableType]]:
    if result.interconnect.collectives:
        yield "the sweep", _sweep(result)
    if result.interconnect.peer_copies:
        yield "GB/s from each row to each column", _matrix(result)
    rates = [
        [name.removesuffix(_RATE), _gigabytes(rate), "GB/s"]
        for name, rate in sorted(result.metrics.items(), reverse=True)
        if name.endswith(_RATE)
    ]
    if rates:
        yield "each phase alone", make_table(["phase", "rate", "unit"], rates)


def _sweep(result: Result) -> Table:
    rows = (
        [row.name, _size(row.bytes), number(row.seconds * 1e6)]
        + [_gigabytes(rate) for rate in (row.algbw, row.busbw)]
        for row in result.interconnect.collectives
    )
    table = make_table(["collective", "size", "time (us)", "algbw (GB/s)", "busbw (GB/s)"], rows)
    for column in table.columns[1:]:
        column.justify = "right"
    return table


def _matrix(result: Result) -> Table:
    cells = {
        (copy.source, copy.target): f"{_gigabytes(copy.bandwidth)} {path_name(copy.path)}".strip()
        for copy in result.interconnect.peer_copies
    }
    names = [device.name for device in result.place.devices]
    rows = (
        [name, *(cells.get((source, target), "-") for target in range(len(names)))]
        for source, name in enumerate(names)
    )
    return make_table(["", *names], rows)


def _gigabytes(rate: float) -> str:
    return number(rate / 1e9)


def _size(size: float) -> str:
    unit, scale = next((pair for pair in _SIZES if size >= pair[1]), ("B", 1))
    return f"{number(size / scale)} {unit}"
