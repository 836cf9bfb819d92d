"""Whether `fabric` names planted faults on a real, shaped network, and nothing on a healthy one.

Each host is a network namespace with a `serve node` agent. It needs root, iproute2, and
`tools/network` in TRAINRATE_SAMPLES. Several copies can run at once, each with its own --seed.
"""

import argparse
import json
import os
import random
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.servers import TRAINRATE, serve

HEAD, AGENT_PORT = "10.0.0.254:50050", 50051
CASES = ("healthy", "slow_nic", "cut_link", "slow_uplink")
#: A slow link's node, interface and switch.
Part = tuple[str, str, str]


@dataclass
class Network:
    tool: Path
    folder: Path
    hosts: int
    rails: int
    per_leaf: int
    #: Whether `fabric` is told the topology.
    is_known: bool = True

    def __post_init__(self) -> None:
        own = {"NETWORK_NAME": f"fab{secrets.token_hex(3)}", "TRAINRATE_TOKEN": secrets.token_hex()}
        self.environment = os.environ | own | {"CUDA_VISIBLE_DEVICES": ""}
        self.leaves = -(-self.hosts // self.per_leaf)
        self.topology = self.folder / "topology.conf"
        self.interfaces = ",".join(f"rail{rail + 1}" for rail in range(self.rails))

    def __call__(self, *words: object) -> None:
        subprocess.run([self.tool, *map(str, words)], env=self.environment, check=True)

    @contextmanager
    def up(self) -> Iterator["Network"]:
        """With an agent on each host, and a coordinator."""
        hosts = range(1, self.hosts + 1)
        lines = [
            f"SwitchName=leaf{leaf + 1} Nodes=h[{under[0]}-{under[-1]}]"
            for leaf in range(self.leaves)
            if (under := hosts[leaf * self.per_leaf :][: self.per_leaf])
        ]
        lines.append(f"SwitchName=spine Switches=leaf[1-{self.leaves}]")
        self.topology.write_text("\n".join(lines))
        self("up", self.hosts, self.rails, self.per_leaf)
        with ExitStack() as stack:
            stack.callback(self, "down")
            agents = {str(host): f"10.0.0.{host}:{AGENT_PORT}" for host in hosts}
            named = [f"--agent=h{host}={address}" for host, address in agents.items()]
            for host, address in (agents | {"head": HEAD}).items():
                service, *flags = ("coordinator", *named) if host == "head" else ("node",)
                server = serve(
                    service,
                    self.folder / host,
                    *flags,
                    listen=address,
                    environment=self.environment,
                    prefix=(str(self.tool), "exec", host),
                )
                stack.enter_context(server)
            yield self

    def trainrate(self, *words: object) -> subprocess.CompletedProcess[str]:
        command = [str(self.tool), "exec", "head", *TRAINRATE, *map(str, words)]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True)

    def slow_links(self, out: Path) -> list[dict[str, Any]]:
        links: list[dict[str, Any]] = json.loads(self.trainrate("diagnose", out, "--json").stdout)[
            "slow_links"
        ]
        return links

    def plant(self, case: str, chance: random.Random) -> dict[Part, float]:
        """What must be named, with its slowdown."""
        host, rail = chance.randint(1, self.hosts), chance.randint(1, self.rails)
        leaf, nic = chance.randint(1, self.leaves), (f"h{host}", f"rail{rail}", "")
        self("mend")
        match case:
            case "slow_nic":
                self("slow", host, rail, 10)
                return {nic: 0.1}
            case "cut_link":
                self("cut", host, rail)
                return {nic: 1.0}
            case "slow_uplink":
                self("slow-uplink", leaf, 20)
                return {("", "", f"leaf{leaf}" * self.is_known): 0.2}
        return {}


def trial(network: Network, case: str, chance: random.Random, out: Path) -> tuple[bool, float]:
    """Whether exactly the planted part was named, with the right exit status; and the seconds."""
    planted, began = network.plant(case, chance), time.monotonic()
    flags = [f"--interfaces={network.interfaces}"]
    flags += [f"--topology={network.topology}"] * network.is_known
    done = network.trainrate("run", "fabric", f"--target={HEAD}", f"--out={out}", *flags)
    seconds = time.monotonic() - began
    if not out.exists():
        sys.exit(done.stderr)
    named = {
        (link["node"], link["interface"], link["switch"]): round(link["slowdown"], 3)
        for link in network.slow_links(out)
    }
    is_right = named.keys() == planted.keys() and done.returncode == bool(planted)
    outcome = "right" if is_right else f"WRONG, with status {done.returncode}"
    print(f"{case}: {outcome} in {seconds:.0f} s. Planted {planted}, named {named}", flush=True)
    return is_right, seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"Of {', '.join(CASES)}")
    for name, default in {"trials": 20, "hosts": 6, "rails": 2, "per-leaf": 2, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--no-topology", action="store_true")
    parser.add_argument("--keep", type=Path, help="A folder for the runs")
    args = parser.parse_args()
    tool = Path(os.environ.get("TRAINRATE_SAMPLES", "."), "tools/network")
    if not tool.is_file():
        sys.exit(f"{tool} is missing. Set TRAINRATE_SAMPLES to the folder of real samples.")
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    chance, rows, missed = random.Random(args.seed), [], False
    layout = args.hosts, args.rails, args.per_leaf, not args.no_topology
    with (
        tempfile.TemporaryDirectory() as scratch,
        Network(tool, Path(scratch), *layout).up() as network,
    ):
        for case in args.cases or CASES:
            outs = ((args.keep or Path(scratch)) / f"{case}-{n}" for n in range(args.trials))
            right, seconds = zip(*(trial(network, case, chance, out) for out in outs), strict=True)
            rows.append(f"{case}: {sum(right)} of {args.trials}, in at most {max(seconds):.0f} s")
            missed |= sum(right) < 0.95 * args.trials or max(seconds) > 180
    print(*rows, "Target: 19 of 20 each, in at most 180 s.", sep="\n")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
