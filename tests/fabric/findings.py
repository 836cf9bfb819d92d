"""Made-up results of the fabric test, for the tests of its verdicts and its picture."""

import random

from trainrate.results.place import DeviceId, Place, set_place
from trainrate.v1.result_pb2 import Result, Run, State

HEALTHY = 48e9


def fabric_run(nodes="abcdef", rails=2, *, per_leaf=2, leaf_per_rail=False, rate=HEALTHY, seed=0):
    """All is healthy. Without `per_leaf` there is no topology."""
    generator = random.Random(seed)
    result = Result(workload="fabric", name="fabric", kind="bandwidth_probe", placement="pairs")
    result.MergeFrom(Result(state=State.STATE_SUCCEEDED, unit="bytes", weight=1, revision=1))
    result.data.source, result.fabric.bytes = "synthetic", 2**28
    result.rate.value = result.fabric.bandwidth = rate
    leaves = {}
    for number, node in enumerate(nodes):
        for rail in range(rails):
            leaf = f"leaf{number // per_leaf + 1}" if per_leaf else ""
            leaf += f"-{rail}" * leaf_per_rail
            leaves.setdefault(leaf, {})[node] = None
            gpu = {"name": f"cuda:{rail}", "uuid": f"GPU-{node}{rail}", "model": "H100"}
            result.devices.add(node=node, **gpu)
            nic = result.fabric.nics.add(node=node, interface=f"ib{rail}", rail=rail, switch=leaf)
            nic.status, nic.device, nic.latency = "cleared", gpu["name"], 2e-5
            nic.bandwidth = rate * generator.lognormvariate(0, 0.007)
    for leaf, own in leaves.items() if len(leaves) > 1 else ():
        result.fabric.uplinks.add(switch=leaf, nodes=own, status="cleared", bandwidth=2 * rate)
    result.fabric.rounds.add()
    set_place(result, Place(tuple(nodes), tuple(DeviceId(d.node, d.name) for d in result.devices)))
    return Run(format_version=1, state=State.STATE_SUCCEEDED, results=[result])


def with_slow_nic(run, node, interface, slowdown=0.1, alternatives=()):
    fabric = run.results[0].fabric
    for nic in fabric.nics:
        if nic.node == node and interface in ("", nic.interface):
            nic.status, nic.bandwidth = _status(slowdown), fabric.bandwidth * (1 - slowdown)
    link = fabric.slow_links.add(node=node, interface=interface, nodes=[node], slowdown=slowdown)
    link.alternatives.extend(alternatives)
    link.message = f"{node} {interface} is {slowdown:.0%} slower. Check its cable."
    return run


def with_slow_uplink(run, switch, slowdown=0.2):
    fabric = run.results[0].fabric
    (uplink,) = (uplink for uplink in fabric.uplinks if uplink.switch == switch)
    uplink.status = _status(slowdown)
    message = f"The uplink of {switch} is {slowdown:.0%} slower. Check its cables."
    fabric.slow_links.add(switch=switch, nodes=uplink.nodes, slowdown=slowdown, message=message)
    return run


def with_untested(run, node):
    fabric = run.results[0].fabric
    for nic in (nic for nic in fabric.nics if nic.node == node):
        nic.status = "untested"
        nic.ClearField("bandwidth")
    fabric.untested.add(nodes=[node], message=f"{node} had no healthy partner. Run it again.")
    return run


def with_absent(run, node, cause, inconclusive=False):
    fabric = run.results[0].fabric
    for nic in [nic for nic in fabric.nics if nic.node == node]:
        fabric.nics.remove(nic)
    fabric.absent.add(node=node, cause=cause, message="It went wrong.", inconclusive=inconclusive)
    return run


def _status(slowdown):
    return "cut" if slowdown == 1 else "slow"
