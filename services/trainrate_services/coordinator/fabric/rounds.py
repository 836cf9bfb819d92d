"""Chooses the fabric test's next round from those so far. It keeps no state of its own."""

from collections import Counter

from trainrate.v1.fabric_pb2 import Fabric, Pair, Round
from trainrate_services.coordinator.fabric.leaves import Leaves
from trainrate_services.coordinator.fabric.nics import Nics
from trainrate_services.coordinator.fabric.pairing import Pairer
from trainrate_services.coordinator.fabric.samples import Pairing, Samples
from trainrate_services.coordinator.fabric.uplinks import Uplinks

MOST_ROUNDS = 30


def next_round(fabric: Fabric) -> Round | None:
    """Disjoint pairs, each on one rail, or None when the test is over."""
    samples = Samples(fabric)
    if len(fabric.rounds) >= MOST_ROUNDS or not samples.nics or _is_hopeless(samples):
        return None
    pairs, saturate = _plan(samples)
    if not pairs:
        return None
    return Round(pairs=[Pair(first=a, second=b) for a, b in pairs], saturate=saturate)


def _is_hopeless(samples: Samples) -> bool:
    """Whether nothing has connected in three rounds, though every NIC has tried twice."""
    if len(samples.rounds) < 3 or any(s.bandwidth for each in samples.rounds for s in each):
        return False
    tries = Counter(nic for each in samples.rounds for sample in each for nic in sample[:2])
    return all(tries[nic] > 1 for nic in samples.nics)


def _plan(samples: Samples) -> tuple[list[Pairing], bool]:
    leaves = Leaves(samples)
    if leaves.survey:
        if pairs := leaves.survey.plan_opening():
            return pairs, False
        if pairs := leaves.survey.plan():
            return pairs, True

    nics = Nics(samples, leaves)
    uplinks = Uplinks(samples, leaves, nics)
    pairer = Pairer(samples, leaves, nics, uplinks.blamed)
    # The first load shows how many pairs may cross an uplink. Later ones need the NICs' rates.
    is_first = not samples.rounds
    has_rates = all(len(nics.records[nic].partners) > 1 for nic in pairer.open)
    if (is_first or has_rates) and (pairs := uplinks.plan()):
        return pairs, True
    if pairs := pairer.plan():
        return pairs, False
    return uplinks.plan(), True
