"""What a Node offers, as far as it can be known without starting a pod there."""

from collections.abc import Mapping, Sequence

from lightkube.resources.core_v1 import Node
from lightkube.utils.quantity import parse_quantity

from trainrate.errors import UsageError
from trainrate.hardware.devices import only_cpus
from trainrate.v1.result_pb2 import Device
from trainrate_services.coordinator.launchers import Unreachable
from trainrate_services.coordinator.launchers.kubernetes.settings import Settings
from trainrate_services.coordinator.launchers.selection import select_nodes

_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"


def choose_nodes(terms: Sequence[str], nodes: Mapping[str, Node], resource: str) -> list[str]:
    """With no terms: all that have the resource, or if there is none, all but the control plane."""
    labels = {name: _labels(nodes[name]) for name in sorted(nodes)}
    if terms:
        return select_nodes(terms, labels)
    if not resource:
        return [name for name in labels if _CONTROL_PLANE not in labels[name]]
    if not (equipped := [name for name in labels if _amount(nodes[name], "capacity", resource)]):
        raise UsageError(
            f"No node advertises {resource}. Install its device plugin, or set the chart's "
            "accelerator.resource."
        )
    return equipped


def devices_of(name: str, node: Node | None, settings: Settings) -> list[Device]:
    """The unhealthy ones too, so that a node which has lost one cannot pass without it."""
    count = _amount(node, "capacity", settings.resource)
    if settings.resource and not count:
        raise Unreachable(
            f"{name} advertises no {settings.resource}. Check its driver and its device plugin.",
            "unschedulable",
        )
    if settings.device == "cpu":
        return [Device(name="cpu")]
    return [Device(name=f"{settings.device}:{index}") for index in range(count)]


def accelerators_to_take(name: str, node: Node | None, resource: str, used: Sequence[str]) -> int:
    """All, since a neighbour would disturb the job and a part would be numbered at random."""
    healthy = _amount(node, "allocatable", resource)
    if not only_cpus(used) and any(int(device.partition(":")[2]) >= healthy for device in used):
        raise Unreachable(
            f"Only {healthy} of the {_amount(node, 'capacity', resource)} {resource} of {name} are "
            "healthy. Read its device plugin's log, or name fewer with --device.",
            "unschedulable",
        )
    return healthy


def _labels(node: Node) -> Mapping[str, str]:
    return (node.metadata.labels if node.metadata else None) or {}


def _amount(node: Node | None, field: str, resource: str) -> int:
    amounts = getattr(node and node.status, field, None) or {}
    return int(parse_quantity(amounts.get(resource)) or 0)
