"""What a Node offers and what it should, as far as is known without starting a pod there."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from lightkube.resources.core_v1 import Node
from lightkube.utils.quantity import parse_quantity

from trainrate_services.coordinator.launchers import Unreachable
from trainrate_services.coordinator.launchers.kubernetes.scheduling import labels_of, taints_of

#: The operator's expected GPU count, which overrides every other source.
COUNT_LABEL = "trainrate/gpu-count"
_GKE = "cloud.google.com/gke-"


@dataclass(frozen=True)
class Accelerators:
    """Labels named after the resource are those of NVIDIA's GPU feature discovery."""

    resource: str
    nodes: Mapping[str, Node]
    #: The nodes that offer GPUs through dynamic resource allocation.
    dra_nodes: Collection[str] = ()

    def belong_on(self, name: str) -> bool:
        """Whether it is a GPU node, even one that has lost them all."""
        node, labels = self.nodes[name], labels_of(self.nodes[name])
        if COUNT_LABEL in labels:
            return labels[COUNT_LABEL] != "0"
        return (
            self.resource in _amounts(node, "capacity")  # it stays, at 0, when its plugin fails
            or labels.get(f"{self.resource}.present") == "true"
            or any(f"{self.resource}.{key}" in labels for key in ("count", "product", "family"))
            or any(taint.key == self.resource for taint in taints_of(node))
            or (self.resource == "nvidia.com/gpu" and f"{_GKE}accelerator" in labels)
            or self._has_mig(name)
            or name in self.dra_nodes
        )

    def healthy(self, name: str) -> int:
        return _amount(self.nodes[name], "allocatable", self.resource)

    def product(self, name: str) -> str:
        labels = labels_of(self.nodes[name])
        return labels.get(f"{self.resource}.product") or labels.get(f"{_GKE}accelerator", "")

    def require_all(self, name: str, planned: int = 0) -> None:
        """Raises unless a pod can take all that the node should have, and the `planned` number."""
        if setting := self._setting_in_the_way(name):
            raise Unreachable(setting, "unschedulable")
        healthy = self.healthy(name)
        counts = [*self._expected(name), (planned, "the run was planned with")]
        expected, source = max(counts, key=lambda pair: pair[0])
        remedy = "Read its device plugin's log, and look for Xid or amdgpu errors in its dmesg."
        if not healthy:
            raise Unreachable(f"{name} offers no {self.resource}. {remedy}", "missing_device")
        if healthy < expected:
            raise Unreachable(
                f"{name} offers {healthy} {self.resource}, but {source} {expected}. {remedy} If "
                f"{healthy} is right, label the node {COUNT_LABEL}={healthy}.",
                "missing_device",
            )

    def _setting_in_the_way(self, name: str) -> str:
        """Why its GPUs cannot be measured, although nothing need be wrong with them."""
        labels, resource = labels_of(self.nodes[name]), self.resource
        capacity = self._capacity(name)
        if not labels.get(COUNT_LABEL, "0").isdecimal():
            return f"{name}'s label {COUNT_LABEL} is {labels[COUNT_LABEL]!r}. Make it a number."
        # A lone instance is numbered as a whole GPU is.
        if self._has_mig(name) and (capacity != 1 or self._mig_resources(name) - {resource}):
            return (
                f"{name} has MIG on, and torch cannot number a node's MIG instances. Turn MIG off "
                "there (with the GPU Operator, label it nvidia.com/mig.config=all-disabled)."
            )
        if _number(labels, f"{resource}.replicas") > 1 or f"{_GKE}gpu-sharing-strategy" in labels:
            return (
                f"{name} shares its GPUs (time-slicing or MPS), and so advertises more than it "
                "has. Turn sharing off there."
            )
        if capacity:
            return ""
        if name in self.dra_nodes:
            return (
                f"{name} offers its GPUs only through DRA, and a job takes them as {resource}. "
                "Run the device plugin there, in place of the DRA driver's GPU allocation."
            )
        if labels.get(f"{resource}.workload.config", "").startswith("vm-"):
            return (
                f"{name} gives its GPUs to virtual machines. Label it "
                f"{resource}.workload.config=container."
            )
        for switch in (f"{resource}.deploy.operands", f"{resource}.deploy.device-plugin"):
            if labels.get(switch, "true") != "true":
                return f"{name} has no device plugin, as {switch} is {labels[switch]}. Turn it on."
        is_installed = any(resource in _amounts(node, "capacity") for node in self.nodes.values())
        if not (is_installed and self.belong_on(name)):
            return (
                f"{name} advertises no {resource}. Install its driver and its device plugin, set "
                "the chart's accelerator.resource, or use --device cpu."
            )
        return ""

    def _expected(self, name: str) -> Iterator[tuple[int, str]]:
        """Each expected count, with its source."""
        labels, capacity = labels_of(self.nodes[name]), self._capacity(name)
        if COUNT_LABEL in labels:
            yield _number(labels, COUNT_LABEL), f"its label {COUNT_LABEL} says"
            return
        yield capacity, "its capacity is"
        yield _number(labels, f"{self.resource}.count"), f"its label {self.resource}.count says"
        # A GPU that is absent at boot lowers both of those. Machines of one kind are sold with 1,
        # 2, 4 or 8, so only another number is held against the node's peers.
        if capacity.bit_count() > 1:
            kind = self._kind(name)
            for peer in sorted(self.nodes):
                if self._kind(peer) == kind and not self._setting_in_the_way(peer):
                    yield self._capacity(peer), f"{peer}, a machine of the same kind, has"

    def _kind(self, name: str) -> tuple[object, ...]:
        node, own = self.nodes[name], self.resource
        keys = ("node.kubernetes.io/instance-type", f"{own}.machine", f"{own}.product")
        return *map(labels_of(node).get, keys), _amounts(node, "capacity").get("cpu")

    def _capacity(self, name: str) -> int:
        return _amount(self.nodes[name], "capacity", self.resource)

    def _has_mig(self, name: str) -> bool:
        labels = labels_of(self.nodes[name])
        return (
            "-MIG-" in labels.get(f"{self.resource}.product", "")
            or f"{_GKE}gpu-partition-size" in labels
            or bool(self._mig_resources(name))
        )

    def _mig_resources(self, name: str) -> set[str]:
        node, prefix = self.nodes[name], f"{self.resource.partition('/')[0]}/mig-"
        resources = (key for key in _amounts(node, "capacity") if key.startswith(prefix))
        return {key for key in resources if _amount(node, "capacity", key)}


def dra_driver(resource: str) -> str:
    """NVIDIA, AMD and Intel all name theirs so."""
    return f"gpu.{resource.partition('/')[0].removeprefix('gpu.')}"


def _amounts(node: Node, field: str) -> Mapping[str, Any]:
    return getattr(node.status, field, None) or {}


def _amount(node: Node, field: str, resource: str) -> int:
    return int(parse_quantity(_amounts(node, field).get(resource)) or 0)


def _number(labels: Mapping[str, str], key: str) -> int:
    value = labels.get(key, "")
    return int(value) if value.isdecimal() else 0
