"""Real servers in processes of their own, for the benchmarks and the tests."""

import os
import re
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

TRAINRATE = (sys.executable, "-m", "trainrate_services.cli")
#: Long enough for any machine; what works never takes this long.
PATIENCE = 240
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    address: str
    metrics_port: int
    log: Path

    def metrics(self) -> list[Sample]:
        with DIRECT.open(f"http://127.0.0.1:{self.metrics_port}/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
        return [sample for family in families for sample in family.samples]


@contextmanager
def serve(
    service: str | Path,
    state: Path,
    *arguments: str,
    listen: str = "127.0.0.1:0",
    environment: Mapping[str, str] | None = None,
    prefix: Sequence[str] = (),
) -> Iterator[Server]:
    state.mkdir(parents=True, exist_ok=True)
    log = state / f"{time.monotonic_ns()}.log"
    command = [*TRAINRATE, "serve", str(service), f"--state={state}", f"--listen={listen}"]
    command += [*arguments, "--metrics-listen=127.0.0.1:0"]
    variables = {**os.environ, "TRAINRATE_DATA_ROOT": "/", **(environment or {})}
    with log.open("w") as sink:
        process = subprocess.Popen([*prefix, *command], stderr=sink, env=variables)
    try:
        deadline = time.monotonic() + PATIENCE
        while not (ports := re.search(r"on port (\d+), metrics on port (\d+)", log.read_text())):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{service} did not start: {log.read_text()}")
            time.sleep(0.02)
        yield Server(process, f"127.0.0.1:{ports[1]}", int(ports[2]), log)
    finally:
        process.terminate()
        process.wait(PATIENCE)
