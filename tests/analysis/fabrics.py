"""The checks of the fabric test's limits, for test_limits.py."""

from benchmarks.simulated_fabric import Network, Noise
from trainrate_services.coordinator.fabric.nics import Record
from trainrate_services.coordinator.fabric.noise import find_tolerance
from trainrate_services.coordinator.fabric.samples import Sample
from trainrate_services.coordinator.fabric.uplinks import Verdict


def found(nics, loss=0, per_leaf=6, sustained=1):
    """On six nodes without noise, whose uplinks never limit."""
    network = Network(6, 2, per_leaf, noise=Noise(deviation=0, dips=0, sustained=sustained))
    network.nics[nics] *= 1 - loss
    network.uplinks *= 4
    return network.test(topology=True)


def tolerance(shortfall):
    return find_tolerance([[Sample(0, 1, rate, 0) for rate in [1, *[1 - shortfall] * 12]]])


FABRIC_CHECKS = {
    "link_loss": (lambda x: bool(found((0, 0), x).slow_links), 0.04, 0.06),
    "link_noise": (lambda x: tolerance(x) > 0.3, 0.08, 0.09),
    "widest_link_loss": (lambda x: tolerance(0.5) < x, 0.65, 0.75),
    "nic_failures": (lambda x: Record(2, slow=[Sample(0, 1, 1, 0)] * x).is_blamed, 3, 4),
    "uplink_failures": (lambda x: Verdict(1, 1, shortfalls=x).is_blamed, 2, 3),
    "sustained_bandwidth": (lambda x: not found((), per_leaf=3, sustained=x).slow_links, 0.4, 0.45),
    "rail_gap": (lambda x: not found((slice(None), 1), x).untested, 0.27, 0.33),
}
