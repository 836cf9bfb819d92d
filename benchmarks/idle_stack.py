"""The CPU that the Compose stack uses while it is idle, health checks and scraping included.

Usage: make up, then python -m benchmarks.idle_stack [SECONDS]

It counts the containers' processes and Docker's own, which run the health checks, the DNS and the
network. So it needs Docker on this Linux host, with nothing else to do. By default it watches for
as long as the rarest health check takes to come round.
"""

import json
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

import psutil

TARGET = 0.05
SHORTEST_SECONDS = 60.0
SERVERS = ("coordinator", "prometheus", "grafana")


def docker(*arguments: str) -> str:
    return subprocess.run(
        ["docker", *arguments], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def parts_of_stack(containers: list[dict[str, Any]]) -> dict[str, list[psutil.Process]]:
    parts: dict[str, list[psutil.Process]] = {}
    for container in containers:
        service = container["Config"]["Labels"]["com.docker.compose.service"]
        first = psutil.Process(container["State"]["Pid"])
        part = service if service in SERVERS else "workers"
        parts.setdefault(part, []).extend([first, *first.children(recursive=True)])
        # Each container's shim starts its health checks, and inherits their time when they end.
        parts.setdefault("shims and checks", []).append(psutil.Process(first.ppid()))
    return parts | {"Docker": engine()}


def engine() -> list[psutil.Process]:
    def named(*names: str) -> list[psutil.Process]:
        return [p for p in psutil.process_iter(["name"]) if p.info["name"] in names]

    # A Kubernetes on the same host has a containerd too.
    own = [p for daemon in named("dockerd") for p in daemon.children() if p.name() == "containerd"]
    return named("dockerd", "docker-proxy", "fuse-overlayfs") + (own or named("containerd"))


def cpu_seconds(processes: list[psutil.Process]) -> dict[int, float]:
    seconds = {}
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            seconds[process.pid] = float(sum(process.cpu_times()[:4]))
    return seconds


def main(length: str = "") -> int:
    if not (ids := docker("compose", "ps", "--quiet").split()):
        sys.exit("The stack is not up. Run: make up")
    containers = json.loads(docker("inspect", *ids))
    checks = [c["Config"].get("Healthcheck", {}).get("Interval", 0) / 1e9 for c in containers]
    seconds = float(length or max(SHORTEST_SECONDS, *checks))
    parts = parts_of_stack(containers)
    before = {part: cpu_seconds(processes) for part, processes in parts.items()}
    psutil.cpu_percent()
    time.sleep(seconds)
    machine = psutil.cpu_percent() / 100 * (psutil.cpu_count() or 1)
    used = {
        part: sum(now - before[part][pid] for pid, now in cpu_seconds(processes).items()) / seconds
        for part, processes in parts.items()
    }
    if docker("compose", "ps", "--quiet").split() != ids:
        sys.exit("The containers changed meanwhile. Measure again.")
    total = sum(used.values())
    print(f"{len(ids)} containers for {seconds:.0f} s, as shares of one core")
    for part, share in used.items():
        print(f"{part:<18}{share:>7.2%}")
    print(f"{'all':<18}{total:>7.2%}  target {TARGET:.0%}{'' if total < TARGET else '  MISSED'}")
    print(f"{'whole machine':<18}{machine:>7.2%}")
    return int(total >= TARGET)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
