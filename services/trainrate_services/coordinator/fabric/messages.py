"""The sentences in which the fabric test says what it found, and what to do."""

from collections.abc import Sequence

from trainrate.analysis.policy import POLICY
from trainrate.v1.fabric_pb2 import SlowLink

DISCONNECTED = (
    "Nodes connect within their leaves, but no two leaves do, so the uplinks were not tested. "
    "Check the spine, and the routes between the leaves."
)


def name_nic(node: str, interface: str) -> str:
    return f"{interface} of {node}" if interface else f"every NIC of {node}"


def name_uplink(switch: str, nodes: Sequence[str]) -> str:
    return f"the uplink of {switch or _enumerate(nodes)}"


def describe(link: SlowLink, *, has_no_peers: bool) -> str:
    """`has_no_peers`: it is one of only two uplinks, and is held to its nodes' rates."""
    is_cut = link.slowdown == 1
    if link.node:
        part, measure = name_nic(link.node, link.interface), "a healthy NIC"
        remedy = "its cable, transceivers, switch port and link speed"
        if not link.interface:
            remedy = "the node's PCIe links, NIC firmware and network settings, and its cables"
    else:
        part, measure = name_uplink(link.switch, link.nodes), "the other uplinks, under load"
        remedy = "the cables and ports between the leaf and the spine"
        if has_no_peers:
            measure = "one rail of its nodes"
    finding = "is cut" if is_cut else f"is {link.slowdown:.0%} slower than {measure}"
    if not link.alternatives:
        return f"{_capitalize(part)} {finding}. Check {remedy}."
    message = (
        f"{_capitalize(part)} {finding}, or else {_enumerate(link.alternatives, 'or')} is: "
        f"the test cannot tell them apart. Check {remedy}, or test again with more "
        f"{'leaves' if has_no_peers else 'nodes'}."
    )
    if has_no_peers and not is_cut:
        message += " If the uplinks were built so, test each leaf's nodes on their own."
    elif link.interface and link.slowdown > POLICY.rail_gap and not is_cut:
        message += " If this rail is slower by design, give it a run of its own with `interfaces`."
    return message


def dead_rail(interface: str, error: str) -> str:
    return (
        f"No two nodes could connect over {interface}, so it was not tested. Check its addresses, "
        f"routes and firewall, or leave it out of `interfaces`. The first error was: {error}"
    )


def slow_rail(interface: str, slowdown: float) -> str:
    return (
        f"Every pair on {interface} is {slowdown:.0%} slower than on another rail, so its NICs may "
        "all be slow. Check its switches and settings. If it was built so, give it a run of its "
        "own with `interfaces`."
    )


def unsettled(part: str, ran_out: bool) -> str:
    why = "the rounds ran out" if ran_out else "it had no healthy partner"
    remedy = "with a `topology`, or with fewer nodes" if ran_out else "with other nodes"
    return f"{_capitalize(part)} was neither cleared nor blamed, as {why}. Test again {remedy}."


def _capitalize(part: str) -> str:
    """An interface keeps its spelling."""
    return part[0].upper() + part[1:] if part.startswith(("the ", "every ")) else part


def _enumerate(names: Sequence[str], conjunction: str = "and") -> str:
    *most, last = names if len(names) <= 4 else [*names[:3], f"{len(names) - 3} more"]
    return f"{', '.join(most)} {conjunction} {last}" if most else last
