"""What a fabric test needs before it starts: its topology, and one result for all its nodes."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from google.protobuf.struct_pb2 import Struct

from trainrate.errors import UsageError
from trainrate.files.values import expand_home, spell
from trainrate.hardware.devices import kind_of
from trainrate.results.place import Place, set_place
from trainrate.results.runs import fail, struct_values
from trainrate.v1.fabric_pb2 import AbsentNode, Switch
from trainrate.v1.request_pb2 import Suite
from trainrate.v1.result_pb2 import Failure, Result
from trainrate_services.coordinator.fabric.topology import leaf_switches, read_topology
from trainrate_services.workloads.fabric.spec import Params

TOO_FEW_NODES = Failure(
    cause="lost",
    message="Fewer than two nodes could take part, so no link was tested.",
    inconclusive=True,
)


def topology_path(params: Struct) -> Path | None:
    given = struct_values(params).get("topology")
    if given is None or given == "":
        return None
    if not isinstance(given, str) or "\0" in given:
        raise UsageError(f"topology must be the path of a file, not {given!r}.")
    return Path(expand_home(given))


def set_topology(
    suite: Suite, sent: Sequence[Switch], nodes: Sequence[str], data_root: Path | None
) -> None:
    """The file's content takes the parameter's place, so that no node needs the file."""
    for entry in (entry for entry in suite.workloads if entry.placement == "pairs"):
        path = topology_path(entry.params)
        if "topology" in entry.params:
            del entry.params["topology"]
        if switches := sent or (path and read_topology(_locate(path, data_root), nodes)):
            suite.ClearField("topology")
            suite.topology.extend(switches)
        if suite.topology:
            leaf_of = leaf_switches(suite.topology, nodes)
            named = spell(struct_values(entry.params).get("interfaces", ""))
            for interface in Params(interfaces=named).rails:
                for node in nodes:
                    leaf_of(node, interface)


def _locate(path: Path, data_root: Path | None) -> Path:
    if not data_root:
        return path
    root, real = Path(os.path.realpath(data_root)), Path(os.path.realpath(data_root / path))
    if not real.is_relative_to(root):
        raise UsageError(
            f"topology {str(path)!r} lies outside the data root {data_root} of the coordinator. "
            "Correct the path, or send the switches in the request's own field `topology`."
        )
    return real


def join_nodes(workload: str, planned: Mapping[str, Result | Failure]) -> Result:
    """From each node's plan, or why it has none. gloo cannot pair with NCCL, so the usual wins."""
    own = {node: each for node, each in planned.items() if isinstance(each, Result)}
    kinds = {node: kind_of(each.place.devices[0].name) for node, each in own.items()}
    counts = Counter(kinds.values())
    usual = max(counts, key=lambda kind: (counts[kind], kind != "cpu"), default="")
    result = Result(workload=workload)
    result.MergeFrom(next((own[node] for node in own if kinds[node] == usual), Result()))
    places = (Place.of(own[node]) if node in own else Place((node,)) for node in planned)
    set_place(result, Place.join(places))
    for node, each in planned.items():
        if isinstance(each, Failure):
            result.fabric.absent.append(absent_node(node, each))
        elif kinds[node] != usual:
            why = (
                f"It has {kinds[node]} devices, and the other nodes {usual}. Test it with its like."
            )
            result.fabric.absent.add(node=node, cause="unsupported", message=why)
    if len(planned) - len(result.fabric.absent) < 2:
        fail(result, TOO_FEW_NODES)
        result.finished.GetCurrentTime()
    return result


def absent_node(node: str, why: Failure) -> AbsentNode:
    return AbsentNode(
        node=node, cause=why.cause, message=why.message, inconclusive=why.inconclusive
    )
