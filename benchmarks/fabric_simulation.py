"""How often the fabric test names the right part, on simulated fabrics of 64 and 1,024 nodes.

Usage: python -m benchmarks.fabric_simulation [SCALE [SEED]]

SCALE multiplies the number of runs. Each node has 8 rails, and each node, NIC and uplink is slow
with a chance of one in ten. A slow NIC in a slow node is no slower than the others, and counts as
the node. The model is in simulated_fabric.py; the rounds and the conclusion are the coordinator's.
"""

import sys
import time
from dataclasses import dataclass

import numpy as np

from benchmarks.simulated_fabric import Network, Part

RAILS = 8
FAULTY = 0.1
NODES_PER_LEAF = {64: 8, 1024: 32}


@dataclass(frozen=True)
class Case:
    label: str
    nodes: int
    runs: int
    topology: bool = True
    #: Whether the nodes' names say nothing of their leaves.
    shuffled: bool = False
    rail_optimized: bool = False
    #: An uplink's capacity, in rails of its leaf.
    uplink_rails: int = 1
    slowdown: float = 0.1
    #: The standard deviation among healthy NICs.
    spread: float = 0


@dataclass
class Tally:
    faults: int = 0
    named: int = 0
    runs_that_blame: int = 0
    runs_with_untested: int = 0
    most_rounds: int = 0


TARGETED = [
    Case("topology known", 64, 200),
    Case("topology known", 1024, 50),
    Case("unknown, names in order", 64, 20, topology=False),
    Case("unknown, names in order", 1024, 1, topology=False),
    Case("unknown, names shuffled", 64, 20, topology=False, shuffled=True),
    Case("unknown, names shuffled", 1024, 1, topology=False, shuffled=True),
]
SENSITIVITY = [
    Case("healthy NICs 1% apart", 64, 20, spread=0.01),
    Case("healthy NICs 1% apart", 1024, 2, spread=0.01),
    Case("faults of 5%", 64, 10, slowdown=0.05),
    Case("faults of 20%", 64, 10, slowdown=0.2),
    Case("rail-optimized", 64, 10, rail_optimized=True),
    Case("non-blocking", 64, 10, uplink_rails=RAILS),
    Case("non-blocking, unknown", 64, 5, topology=False, shuffled=True, uplink_rails=RAILS),
]


def build(case: Case, seed: int) -> tuple[Network, set[Part]]:
    """A network, and its faults."""
    network = Network(
        case.nodes,
        RAILS,
        NODES_PER_LEAF[case.nodes],
        seed=seed,
        shuffled=case.shuffled,
        rail_optimized=case.rail_optimized,
    )
    random = network.random
    slow_nics = (random.random((case.nodes, 1)) < FAULTY) | (
        random.random(network.nics.shape) < FAULTY
    )
    slow_uplinks = random.random(len(network.uplinks)) < FAULTY
    network.nics *= random.normal(1, case.spread, slow_nics.shape) * (1 - case.slowdown * slow_nics)
    network.uplinks *= case.uplink_rails * (1 - case.slowdown * slow_uplinks)

    faults = {("", "", f"leaf{leaf}") for leaf in np.flatnonzero(slow_uplinks)}
    for node, rail in np.argwhere(slow_nics):
        faults.add((f"n{node}", "" if slow_nics[node].all() else f"rail{rail}", ""))
    return network, faults


def simulate(case: Case, seeds: range) -> Tally:
    tally = Tally()
    for seed in seeds:
        network, faults = build(case, seed)
        fabric = network.test(topology=case.topology)
        named = network.name_parts(fabric)
        # The NICs of a slow node are not healthy, but to name them is not to name it exactly.
        healthy = {part for part in named - faults if (part[0], "", "") not in faults}
        # Nor is a part that is named with alternatives.
        for link in [link for link in fabric.slow_links if link.alternatives]:
            fabric.slow_links.remove(link)
        tally.faults += len(faults)
        tally.named += len(faults & network.name_parts(fabric))
        tally.runs_that_blame += bool(healthy)
        tally.runs_with_untested += bool(fabric.untested)
        tally.most_rounds = max(tally.most_rounds, len(fabric.rounds))
    return tally


def meets_target(case: Case, runs: int, tally: Tally) -> bool:
    if not case.topology:
        return tally.named >= 0.97 * tally.faults and tally.most_rounds <= 30
    return (
        tally.named >= 0.999 * tally.faults
        and tally.most_rounds <= 12
        and tally.runs_that_blame <= runs / 50
    )


def main(scale: str = "1", seed: str = "0") -> int:
    print("Targets, with the topology: 99.9% named, 12 rounds, one run in 50 blames a healthy part")
    print("Without it: 97% named, 30 rounds\n")
    print(f"{'':<24}nodes  runs  faults  named exactly  most rounds  runs that blame  untested")
    missed = False
    for case in TARGETED + SENSITIVITY:
        runs = max(1, round(case.runs * float(scale)))
        tally = simulate(case, range(int(seed), int(seed) + runs))
        is_met = meets_target(case, runs, tally)
        missed |= case in TARGETED and not is_met
        print(
            f"{case.label:<24}{case.nodes:>5}{runs:>6}{tally.faults:>8}"
            f"{tally.named / tally.faults:>15.2%}{tally.most_rounds:>13}"
            f"{tally.runs_that_blame:>17}{tally.runs_with_untested:>10}"
            f"{'' if case not in TARGETED else '  met' if is_met else '  MISSED'}",
            flush=True,
        )
    print(f"\n{time.process_time():.0f} s of CPU time")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
