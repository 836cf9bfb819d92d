"""Fills in the typed fields that results and workloads of earlier releases lack.

Call it on whatever is read from run.json or results.db, or received from a worker or a
coordinator. It changes nothing in a current message. No other module splits `Result.node` or
`Result.device`, or knows a probe by its name.
"""

from trainrate.results.efficiency import add_utilization
from trainrate.results.masking import mask, mask_result
from trainrate.results.place import DeviceId, Place, set_place
from trainrate.spec.spec import Kind
from trainrate.v1.result_pb2 import Result, Run
from trainrate.v1.workload_pb2 import Workload

_PROBES: dict[str, Kind] = {
    "matmul": "compute_probe",
    "bandwidth": "bandwidth_probe",
    "all_reduce": "bandwidth_probe",
}


def upgrade_run(run: Run) -> Run:
    """In place. Returns its argument, as the other two do."""
    for result in run.results:
        upgrade_result(result)
    for node in run.verdicts:  # they quote failures
        node.reasons[:] = [mask(reason) for reason in node.reasons]
    return run


def upgrade_result(result: Result) -> Result:
    result.kind = result.kind or _PROBES.get(result.workload, "training")
    place = Place.of(result)
    # They also disagree after a script that knows only the two strings has edited them.
    if not place.nodes or (place.node, place.device) != (result.node, result.device):
        set_place(result, _parse_place(result))
    if result.efficiency.peak_ratio and not result.efficiency.hfu:
        add_utilization(result)
    mask_result(result)
    return result


def upgrade_workload(workload: Workload) -> Workload:
    workload.kind = workload.kind or _PROBES.get(workload.name, "training")
    return workload


def _parse_place(result: Result) -> Place:
    nodes = result.node.split(",")
    names = result.device.split(",") if result.device else []
    # Devices are listed node by node, so a name that repeats starts the next node.
    devices, current, seen = [], 0, set[str]()
    for name in names:
        if name in seen and current + 1 < len(nodes):
            current, seen = current + 1, set()
        seen.add(name)
        devices.append(DeviceId(nodes[current], name))
    return Place(tuple(nodes), tuple(devices))
