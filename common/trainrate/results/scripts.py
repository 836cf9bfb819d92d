"""The result of a user's own script, from `trainrate measure` or the `Meter`."""

from collections.abc import Sequence
from importlib.metadata import version

import psutil
from google.protobuf.json_format import ParseDict

from trainrate.hardware.cpu import allowed_cores, cpu_model
from trainrate.hardware.environment import speed_variables
from trainrate.hardware.nvidia import driver_version
from trainrate.hooks.channel import Hello
from trainrate.results.masking import mask_result
from trainrate.results.place import Place, set_place
from trainrate.results.runs import conclude, new_run
from trainrate.v1.result_pb2 import Device, Result, Run


def describe(result: Result, ranks: Sequence[Hello]) -> None:
    """Fills in its place, devices and software, from its processes in the order of their ranks."""
    places = []
    for rank in ranks:
        devices = [Device(**fields, node=rank.node) for fields in rank.devices]
        for device in devices:
            device.cores[:] = list(device.cores) or allowed_cores()
            if not device.model:
                device.model, device.memory_bytes = cpu_model(), psutil.virtual_memory().total
            if device.name == "cpu" and len(ranks) > 1:
                device.name = f"cpu:{rank.rank}"
        result.devices.extend(devices)
        places.append(Place.on(rank.node, *(device.name for device in devices)))
    set_place(result, Place.join(places))
    result.placement = "together" if len(result.devices) > 1 else "each"
    if ranks[0].backend == "gloo" and len(ranks) > 1:
        result.transports.append("gloo")
    software = ranks[0].software
    software = software | {"environment": speed_variables(software["environment"])}
    ParseDict(software, result.software)
    result.software.trainrate, result.software.driver = version("trainrate"), driver_version()


def run_of(result: Result, notices: Sequence[str] = ()) -> Run:
    """The finished run that holds it."""
    result.kind, result.weight = "training", 1
    result.finished.GetCurrentTime()
    mask_result(result)
    run = new_run([result], notices)
    run.created.CopyFrom(result.started)
    # The script chose them, so a GPU that it left alone is not missing.
    run.suite.devices.extend(dict.fromkeys(device.name for device in result.devices))
    conclude(run)
    return run
