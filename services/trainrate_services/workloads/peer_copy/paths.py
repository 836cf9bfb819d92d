"""What connects each pair of devices, by CUDA and NVML."""

import itertools
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import pynvml
import torch

from trainrate.hardware.nvidia import find_handle, query_nvml
from trainrate.training.devices import identify
from trainrate.v1.interconnect_pb2 import PeerPath

Paths = dict[tuple[int, int], PeerPath]
_ANCESTORS = {
    pynvml.NVML_TOPOLOGY_INTERNAL: "PIX",
    pynvml.NVML_TOPOLOGY_SINGLE: "PIX",
    pynvml.NVML_TOPOLOGY_MULTIPLE: "PXB",
    pynvml.NVML_TOPOLOGY_HOSTBRIDGE: "PHB",
    pynvml.NVML_TOPOLOGY_NODE: "NODE",
    pynvml.NVML_TOPOLOGY_SYSTEM: "SYS",
}
#: Where an NVLink leads: a GPU's PCI domain, bus and device, or any NVSwitch.
_End = tuple[int, ...]
_SWITCH: _End = ()


def find_paths(devices: Sequence[torch.device]) -> Paths:
    pairs = list(itertools.permutations(range(len(devices)), 2))
    paths = {pair: PeerPath() for pair in pairs}
    if devices[0].type != "cuda":
        return paths
    if torch.version.cuda:
        uuids = [identify(str(device)).uuid for device in devices]
        with suppress(pynvml.NVMLError, TimeoutError):
            paths = query_nvml(lambda: read_topology(uuids))
    for (source, target), path in paths.items():
        path.peer_access = torch.cuda.can_device_access_peer(devices[source], devices[target])
    return paths


def read_topology(uuids: Sequence[str]) -> Paths:
    handles = list(map(find_handle, uuids))
    addresses = [_address(pynvml.nvmlDeviceGetPciInfo(handle)) for handle in handles]
    ends, paths = list(map(_nvlink_ends, handles)), {}
    for source, target in itertools.permutations(range(len(handles)), 2):
        switched = min(ends[source][_SWITCH], ends[target][_SWITCH])
        path = PeerPath(nvlinks=switched + ends[source][addresses[target]], nvswitch=switched > 0)
        with suppress(pynvml.NVMLError, KeyError):
            level = pynvml.nvmlDeviceGetTopologyCommonAncestor(handles[source], handles[target])
            path.pcie = _ANCESTORS[level]
        paths[source, target] = path
    return paths


def _nvlink_ends(handle: object) -> Counter[_End]:
    ends: Counter[_End] = Counter()
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        with suppress(pynvml.NVMLError):  # it has no such link
            if pynvml.nvmlDeviceGetNvLinkState(handle, link):
                ends[_far_end(handle, link)] += 1
    return ends


def _far_end(handle: object, link: int) -> _End:
    """The type comes first, since a virtual machine may show no address for an NVSwitch."""
    with suppress(pynvml.NVMLError):
        kind = pynvml.nvmlDeviceGetNvLinkRemoteDeviceType(handle, link)
        if kind == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
            return _SWITCH
    return _address(pynvml.nvmlDeviceGetNvLinkRemotePciInfo(handle, link))


def _address(pci: pynvml.nvmlPciInfo_t) -> _End:
    return pci.domain, pci.bus, pci.device
