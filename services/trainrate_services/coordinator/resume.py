"""Takes an earlier run's results over into a plan, which then measures only the rest.

Each of them is kept or measured again. One that would be forgotten refuses the run.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from trainrate.errors import UsageError
from trainrate.results.failures import blames_node
from trainrate.results.place import DeviceId, Place
from trainrate.results.upgrade import upgrade_result
from trainrate.results.work import WorkKey
from trainrate.v1.request_pb2 import Options
from trainrate.v1.result_pb2 import Result, State
from trainrate.v1.workload_pb2 import WorkloadServiceRunRequest
from trainrate_services.coordinator.plan import Assignment, RunPlan

#: Starts each notice of a failure that is measured again.
BEFORE_RESUMING = "Before this run was resumed, "
_ALONE = "Some of the node's devices were idle, as their results came from an earlier run."
# These are often intermittent, so a later success does not clear them.
_HARDWARE_FAULTS = ("wrong_result", "device_error")


def keep_results(plan: RunPlan, earlier: Sequence[Result]) -> None:
    # A fabric test that lacked a node is taken again with all of them.
    earlier = [result for result in earlier if not result.fabric.absent]
    if not earlier:
        return
    slots = {slot_of(result): index for index, result in enumerate(plan.results)}
    _check_planned(plan.results, slots, map(upgrade_result, earlier))
    measured = {slot_of(r) for r in earlier if r.state == State.STATE_SUCCEEDED and not r.retest}
    superseded: list[Result] = []
    for result in earlier:
        if result.state == State.STATE_SUCCEEDED:
            if result.retest:
                plan.results.append(result)
            else:
                plan.results[slots[slot_of(result)]] = result
        elif result.state == State.STATE_FAILED and blames_node(result.failure):
            retested = result.retest and slot_of(result) in measured
            stays = retested or result.failure.cause in _HARDWARE_FAULTS
            (plan.results if stays else superseded).append(result)
    plan.notices.extend(_failure_notices(superseded))
    remaining = (_remainder(assignment, plan.results) for assignment in plan.assignments)
    plan.assignments = [assignment for assignment in remaining if assignment.indices]


def check_same_devices(earlier: Sequence[Result], uuids: Mapping[DeviceId, str]) -> None:
    """`uuids` are those of the devices that the nodes have now, as far as they tell."""
    for result in map(upgrade_result, earlier):
        for device in result.devices:
            now = uuids.get(DeviceId(device.node, device.name))
            if now and device.uuid and now != device.uuid:
                raise UsageError(
                    f"{device.node} {device.name} was {device.uuid} in the earlier run, and is now "
                    f"{now}. Resume with the same devices, or start a new run."
                )


def slot_of(result: Result) -> tuple[object, ...]:
    return result.name, Place.of(result), result.repeat, result.placement


def _check_planned(
    planned: list[Result], slots: Mapping[tuple[object, ...], int], earlier: Iterable[Result]
) -> None:
    jobs = {(node, r.name, r.repeat) for r in planned for node in r.place.nodes}
    nodes = {node for node, _, _ in jobs}
    for result in earlier:
        index = slots.get(slot_of(result))
        if result.state == State.STATE_SUCCEEDED:
            fits = index is not None and _work(result) == _work(planned[index])
        elif result.place.devices:
            fits = index is not None
        elif result.placement in ("together", "per_node", "progression", "pairs"):
            # Its node did not list its devices then, and may prove to have too few for a group.
            fits = nodes.issuperset(result.place.nodes)
        else:
            fits = all((node, result.name, result.repeat) in jobs for node in result.place.nodes)
        if not fits:
            raise _refusal(result, planned)


def _refusal(result: Result, planned: list[Result]) -> UsageError:
    failed = f", which failed ({result.failure.cause})," if result.HasField("failure") else ""
    there = (r for r in planned if not set(r.place.nodes).isdisjoint(result.place.nodes))
    why = next((f" {r.node}: {r.failure.message}" for r in there if r.HasField("failure")), "")
    return UsageError(
        f"{result.name} on {Place.of(result)}{failed} cannot be kept or taken again: this run "
        f"would not measure it there in the same way.{why} Resume with the same nodes, devices, "
        "settings and version, or start a new run."
    )


def _failure_notices(failed: list[Result]) -> Iterator[str]:
    """One for each node and cause, since a fleet can have thousands of failures."""
    groups = defaultdict(list)
    for result in failed:
        groups[result.node, result.failure.cause].append(result)
    for (node, cause), results in groups.items():
        jobs = dict.fromkeys(f"{result.name} {result.device}".strip() for result in results)
        message = results[0].failure.message
        yield f"{BEFORE_RESUMING}{node} failed {', '.join(jobs)} ({cause}): {message}"


def _work(result: Result) -> tuple[WorkKey, Options]:
    """What must be equal. The timeouts may differ: a longer one is a reason to resume."""
    options = Options()
    options.CopyFrom(result.options)
    for name in ("timeout", "setup_timeout", "measure_timeout"):
        options.ClearField(name)
    return WorkKey.planned(result), options


def _remainder(assignment: Assignment, results: list[Result]) -> Assignment:
    indices = [i for i in assignment.indices if results[i].state != State.STATE_SUCCEEDED]
    if len(indices) in (0, len(assignment.indices)):
        return Assignment(assignment.workload, assignment.parts, indices)
    part = WorkloadServiceRunRequest()
    part.CopyFrom(assignment.parts[0])
    part.devices[:] = [device.name for i in indices for device in results[i].place.devices]
    for index in indices:
        results[index].warnings.append(_ALONE)
    return Assignment(assignment.workload, [part], indices)
