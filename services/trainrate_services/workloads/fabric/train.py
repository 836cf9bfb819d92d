"""One process of a node, which lives across the rounds and does each step that it is sent."""

import socket
import time

import torch
import torch.distributed as dist

from trainrate.hardware import nccl
from trainrate.hardware.cpu import read_text
from trainrate.training import devices
from trainrate.training.child import SocketLink
from trainrate.training.job import Job
from trainrate.v1.fabric_pb2 import NicReport
from trainrate.v1.result_pb2 import Result, Window
from trainrate.v1.workload_pb2 import FabricStepResponse

from .nics import check_interfaces, interface_towards, nearest_gpus, nearest_nics, rdma_device
from .pair import Pair
from .spec import Params


def train(params: Params, job: Job, link: SocketLink, result: Result) -> None:
    (name,) = job.devices
    on_gpu = name.startswith("cuda")
    device = torch.device(name if on_gpu else "cpu")
    devices.select(device)
    result.devices.append(devices.identify(name))
    result.software.CopyFrom(devices.software())
    result.data.source = "synthetic"
    check_interfaces(params.rails, job.node, rdma=on_gpu)
    log = nccl.start_log() if on_gpu else None
    assert job.rendezvous_fd is not None
    listener = socket.socket(fileno=job.rendezvous_fd)
    host, port = listener.getsockname()[:2]
    store = dist.TCPStore(  # type: ignore[attr-defined]
        host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    link.wait_for_start()

    own: dict[int, str] = {}
    pairs: list[Pair] = []
    while not (step := link.next_step()).HasField("end"):
        if step.HasField("list_nics"):
            own = own_rails(params.rails, job, step.list_nics.peer)
            for interface in own.values() if on_gpu else ():
                nccl.pin_to_nic(job.node, interface, rdma_device(interface))
            reports = [
                NicReport(rail=rail, interface=interface, device=name, port=store.port)
                for rail, interface in own.items()
            ]
        elif step.HasField("connect"):
            for pair in pairs:
                pair.close()
            connections = (each for each in step.connect.connections if each.rail in own)
            pairs = [Pair(each, own[each.rail], device) for each in connections]
            for pair in pairs:
                pair.connect(step.connect.timeout)
            reports = [pair.wait() for pair in pairs]
        else:
            began = time.perf_counter()
            for pair in pairs:
                pair.measure(step.measure)
            reports = [pair.wait() for pair in pairs]
            if rate := max((report.bandwidth for report in reports), default=0):
                seconds = time.perf_counter() - began
                link.report(Window(items=rate * seconds, seconds=seconds, steps=1), 0)
        link.reply(FabricStepResponse(nics=reports))
    result.transports.extend(nccl.transports(read_text(log)) if log else ["gloo"])
    if log and result.transports and (warning := nccl.transport_warning(result.transports)):
        result.warnings.append(warning)
    link.reply(FabricStepResponse())


def own_rails(named: list[str], job: Job, peer: str) -> dict[int, str]:
    """This process's interfaces, by rail. All of a node's processes work out the same shares."""
    index, count = job.node_devices.index(job.devices[0]), len(job.node_devices)
    if not job.devices[0].startswith("cuda"):
        return dict(list(enumerate(named or [interface_towards(peer)]))[index::count])
    gpus = [devices.identify(name).pci_address for name in job.node_devices]
    if not named and (nearest := nearest_nics(gpus)):
        return {index: nearest[index]} if index in nearest else {}
    named = named or [interface_towards(peer)]
    drivers = nearest_gpus(gpus, named)
    return {rail: nic for rail, nic in enumerate(named) if drivers[nic] == index}
