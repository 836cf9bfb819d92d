"""Pairs NICs across leaves, so that the uplinks under test are the bottleneck."""

from collections import Counter

from trainrate_services.coordinator.fabric.leaves import Leaves
from trainrate_services.coordinator.fabric.samples import Pairing


def load_uplinks(
    leaves: Leaves, plane: list[int], targets: list[int], rates: list[float]
) -> list[Pairing]:
    """Pairs every NIC of the `targets` with one of another leaf of the `plane`, fastest first.

    If all leaves are targets, each spreads its pairs evenly over the others. Otherwise the rest
    share the load in proportion to what their uplinks have carried.
    """
    is_all = len(targets) == len(plane)
    helpers = plane if is_all else [leaf for leaf in plane if leaf not in targets]
    if not is_all:
        helpers = [leaf for leaf in helpers if leaves.carried[leaf]] or helpers
    free: dict[int, list[int]] = {}
    met: Counter[Pairing] = Counter()
    load: Counter[int] = Counter()

    def choose_partner(leaf: int) -> int | None:
        def cost(other: int) -> tuple[float, int, int]:
            if is_all:
                return met[leaf, other], -len(free[other]), (other - leaf) % len(plane)
            return (load[other] + 1) / (leaves.carried[other] or 1), met[leaf, other], 0

        return min((o for o in helpers if o != leaf and free[o]), key=cost, default=None)

    pairs = []
    for rail in sorted({rail for leaf in targets for rail in leaves.nics[leaf]}):
        for leaf in plane:
            nics = [nic for nic in leaves.nics[leaf].get(rail, ()) if is_all or rates[nic]]
            free[leaf] = sorted(nics, key=rates.__getitem__)
        for _ in range(max(len(free[leaf]) for leaf in targets)):
            for leaf in targets:
                if free[leaf] and (other := choose_partner(leaf)) is not None:
                    met.update([(leaf, other), (other, leaf)])
                    load[other] += 1
                    pairs.append((free[leaf].pop(), free[other].pop()))
    return pairs
