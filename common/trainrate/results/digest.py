"""A run in brief, which is all that `history` reads: a few bytes for each result."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from google.protobuf.struct_pb2 import Struct

from trainrate.results.fabric import is_fabric, node_results, world_size_of
from trainrate.results.importers.figures import LARGEST, SMALLEST
from trainrate.results.place import Place
from trainrate.results.runs import summarize
from trainrate.results.source import RunFacts
from trainrate.results.work import WorkKey
from trainrate.v1.history_pb2 import DeviceDigest, NodeDigest, Outcome, RunDigest
from trainrate.v1.result_pb2 import Result, Run, State

_MOST_REASONS = 3


def digest_of(run: Run) -> RunDigest:
    """Of an upgraded run, in any state."""
    digest = RunDigest(run=summarize(run))
    digest.run.ClearField("notices")
    works: dict[tuple[WorkKey, int, str], int] = {}
    by_node = defaultdict[str, list[tuple[Result, Place, int]]](list)
    for result in run.results:
        place = Place.of(result)
        model = result.devices[0].model if result.devices else ""
        work = works.setdefault((WorkKey.of(result), world_size_of(result), model), len(works))
        if is_fabric(result):
            for name, part in node_results(result).items():
                by_node[name].append((part, Place.of(part), work))
            continue
        for name in place.nodes:
            by_node[name].append((result, place, work))
    for key, world_size, model in works:
        fields = key._asdict() | {"params": Struct.FromString(key.params)}
        digest.works.add(**fields, world_size=world_size, device_model=model)

    verdicts = {each.node: each for each in run.verdicts}
    took_all = not RunFacts.of(run).chose_devices
    for name in sorted(by_node.keys() | verdicts.keys()):
        node = digest.nodes.add(node=name)
        if judged := verdicts.get(name):
            node.verdict, node.action = judged.verdict, judged.action
            node.reasons.extend(judged.reasons[:_MOST_REASONS] if judged.verdict != "pass" else ())
        _add_outcomes(node, by_node[name])
        _identify(node, [result for result, _, _ in by_node[name]])
        gpus = [device for device in node.devices if not device.name.startswith("cpu")]
        # A fabric test uses only as many GPUs as there are rails.
        is_whole = took_all and not all(is_fabric(result) for result, _, _ in by_node[name])
        node.has_all_gpus = is_whole and bool(gpus) and all(gpu.uuid for gpu in gpus)
    return digest


def _add_outcomes(node: NodeDigest, results: Sequence[tuple[Result, Place, int]]) -> None:
    """Also names the node's devices."""
    name, indices = node.node, dict[str, int]()
    outcomes: dict[object, Outcome] = {}
    for result, place, work in results:
        own = [indices.setdefault(d.name, len(indices)) for d in place.devices if d.node == name]
        state, cause, rate = result.state, result.failure.cause, result.rate
        if state == State.STATE_SUCCEEDED and not SMALLEST < rate.value < LARGEST:
            state, cause = State.STATE_FAILED, "lost"  # as `report` reads it
        is_alone = len(place.devices) == 1
        key = work, state, cause, rate.stability, None if is_alone else tuple(own)
        if not (outcome := outcomes.get(key)):
            outcomes[key] = outcome = node.outcomes.add(
                work=work, state=state, cause=cause, stability=rate.stability
            )
        if is_alone or not outcome.count:
            outcome.devices.extend(own)
        outcome.count += 1
        if state == State.STATE_SUCCEEDED:
            outcome.rates.append(rate.value)
    node.devices.extend(DeviceDigest(name=device) for device in indices)
    node.planned = len(results)
    node.succeeded = sum(len(outcome.rates) for outcome in node.outcomes)


def _identify(node: NodeDigest, results: Sequence[Result]) -> None:
    name, unknown = node.node, {device.name: device for device in node.devices}
    for seen in (d for result in results if unknown for d in result.devices if d.node == name):
        if device := unknown.get(seen.name):
            device.model, device.uuid, device.pci_address = seen.model, seen.uuid, seen.pci_address
            if seen.uuid:
                del unknown[seen.name]
    # Some drivers give every GPU the same placeholder.
    counts = Counter(device.uuid for device in node.devices)
    for device in (device for device in node.devices if counts[device.uuid] > 1):
        device.uuid = ""

    readings = (h for result in results for h in result.health if h.node == name)
    read = {gpu.uuid: gpu for reading in readings for gpu in reading.gpus if gpu.uuid}
    for device in node.devices:
        if gpu := read.pop(device.uuid, None):
            device.serial = gpu.serial
    taken = {device.pci_address for device in node.devices} - {""}  # as by a MIG instance
    for uuid, gpu in read.items():
        if gpu.pci_address not in taken and not counts[uuid]:
            node.devices.add(
                model=gpu.model, uuid=uuid, serial=gpu.serial, pci_address=gpu.pci_address
            )
