"""A `fabric` job has one result for all its nodes. This is what it says of each."""

from trainrate.results.grouping import grouped
from trainrate.results.place import Place, set_place
from trainrate.v1.fabric_pb2 import Nic, Uplink
from trainrate.v1.result_pb2 import Failure, Result, State


def is_fabric(result: Result) -> bool:
    return result.placement == "pairs" or result.HasField("fabric")


def world_size_of(result: Result) -> int:
    """That of the group whose rate it gives. A fabric's is a pair, however many took part."""
    return 2 if is_fabric(result) else Place.of(result).world_size


def is_judged(part: Nic | Uplink) -> bool:
    return part.status in ("cleared", "slow", "cut")


def node_results(result: Result) -> dict[str, Result]:
    """Each node's part, with its slowest NIC's rate. A node that dropped out has failed alone."""
    common = Result()
    common.CopyFrom(result)
    for field in ("fabric", "place", "node", "device", "devices", "health"):
        common.ClearField(field)
    slots = grouped(Place.of(result).devices, lambda device: device.node)
    nics = grouped(result.fabric.nics, lambda nic: nic.node)
    absent = {each.node: each for each in result.fabric.absent}
    parts = {node: Result() for node in result.place.nodes}
    for node, part in parts.items():
        part.CopyFrom(common)
        set_place(part, Place((node,), () if node in absent else tuple(slots.get(node, ()))))
        if why := absent.get(node):
            failure = Failure(cause=why.cause, message=why.message, inconclusive=why.inconclusive)
            part.state = State.STATE_FAILED
            part.failure.CopyFrom(failure)
        part.ClearField("rate")
        if part.state == State.STATE_SUCCEEDED:
            part.rate.value = min((nic.bandwidth for nic in nics.get(node, ())), default=0)
    for field in ("devices", "health"):
        for each in getattr(result, field):
            if each.node in parts:
                getattr(parts[each.node], field).append(each)
    return parts


def absences(result: Result) -> list[Result]:
    parts = node_results(result) if result.fabric.absent else {}
    return [parts[absent.node] for absent in result.fabric.absent if absent.node in parts]
