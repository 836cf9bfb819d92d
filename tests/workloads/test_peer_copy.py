import itertools
from collections import Counter
from types import SimpleNamespace

import pynvml
import pytest
import torch

from tests.support import train_steps
from trainrate.errors import Unsupported, WrongResult
from trainrate.results.peer_paths import path_name
from trainrate.v1.interconnect_pb2 import PeerPath
from trainrate_services.workloads.peer_copy import matrix, paths
from trainrate_services.workloads.peer_copy import train as peer_copy

TRAIN = peer_copy.train
SHORT = {"mebibytes": 1}


def on_devices(monkeypatch, count, spoil=lambda number, target: None):
    """Returns the bytes of each copy in a step."""
    sizes, copy = [], torch.Tensor.copy_

    def copy_(target, source, **options):
        copy(target, source, **options)
        spoil(len(sizes), target)
        sizes.append(source.nbytes)

    def train(params, ctx):
        ctx.devices = ctx.devices * count
        steps = TRAIN(params, ctx)
        while True:
            with monkeypatch.context() as patch:
                patch.setattr(torch.Tensor, "copy_", copy_)
                step = next(steps)
            yield step

    monkeypatch.setattr(peer_copy, "train", train)
    monkeypatch.setattr(matrix, "LEAST_SECONDS", 1e-9)
    return sizes


def observe_items(monkeypatch):
    sizes = on_devices(monkeypatch, 2)
    return lambda: sum(sizes)


@pytest.mark.parametrize("count", range(2, 10))
def test_a_step_takes_each_ordered_pair_once_and_returns(count):
    stops = peer_copy.circuit(count, count)
    assert sorted(itertools.pairwise(stops)) == list(itertools.permutations(range(count), 2))
    assert stops[0] == stops[-1] == 0


@pytest.mark.parametrize(("count", "nvswitch", "most"), [(9, 0, 8), (10, 0, 8), (16, 1, 15)])
def test_no_gpu_gets_more_peers_than_cuda_allows(count, nvswitch, most):
    every = itertools.permutations(range(count), 2)
    found = {pair: PeerPath(peer_access=True, nvswitch=bool(nvswitch)) for pair in every}
    warnings = []
    reach = peer_copy.reach(found, SimpleNamespace(devices=range(count), warn=warnings.append))
    pairs = list(itertools.pairwise(peer_copy.circuit(count, reach)))
    assert max(Counter(source for source, _ in pairs).values()) == most
    assert len(set(pairs)) == len(pairs) and bool(warnings) == (len(pairs) < len(found))


@pytest.mark.parametrize("mebibytes", [1, 2])
def test_effect_of_mebibytes(mebibytes, monkeypatch):
    sizes = on_devices(monkeypatch, 3)
    trained = train_steps("peer_copy", 1, mebibytes=mebibytes)
    assert sizes == [mebibytes * 2**20] * 6 and trained.items == [sum(sizes)]
    copies = trained.result.interconnect.peer_copies
    assert [(c.source, c.target) for c in copies] == list(itertools.permutations(range(3), 2))
    assert all(copy.bandwidth > 0 and copy.measurements >= 3 for copy in copies)


def test_a_bit_that_flips_in_any_timed_copy_fails_the_run(monkeypatch):
    on_devices(monkeypatch, 3, lambda number, target: number == 2 and target[-1:].bitwise_xor_(4))
    with pytest.raises(WrongResult, match=r"^1 of 1,048,576 bytes changed in a copy among 3"):
        train_steps("peer_copy", 3, **SHORT)


def test_a_pair_whose_copy_does_not_arrive_fails_the_run(monkeypatch):
    on_devices(monkeypatch, 2)
    monkeypatch.setattr(matrix, "bandwidth", lambda *_: 1e9)
    with pytest.raises(WrongResult, match=r"^1,048,576 of .* from cpu to cpu"):
        train_steps("peer_copy", 1, **SHORT)


def test_a_slow_pair_is_measured_again_before_it_is_believed(monkeypatch):
    originals = [torch.zeros(8, dtype=torch.uint8) for _ in range(2)]
    # The first of each only sets the number of calls.
    rates = {id(originals[0]): iter([50] * 5 + [100] * 2), id(originals[1]): iter([100] * 4)}

    def bandwidth(source, target, calls):
        target.copy_(source)
        return next(rates[id(source)])

    monkeypatch.setattr(matrix, "bandwidth", bandwidth)
    copies = matrix.measure_pairs(originals, {(0, 1): PeerPath(), (1, 0): PeerPath()})
    assert [(copy.bandwidth, copy.measurements) for copy in copies] == [(100, 6), (100, 3)]


def test_one_device_is_not_a_pass():
    with pytest.raises(Unsupported, match="has only one"):
        train_steps("peer_copy", 1)


@pytest.mark.parametrize(
    ("links", "expected"),
    [
        ([["switch"] * 18, ["switch"] * 17 + [None], [None] * 18], ["NV17", "SYS", "SYS"]),
        ([[1, 1, 2], [0, 0], [0]], ["NV2", "NV1", "SYS"]),
        ([[], [], []], ["PIX", "SYS", "SYS"]),
    ],
)
def test_paths_are_named_as_nvidia_smi_names_them(links, expected, monkeypatch):
    """For each GPU, where each of its NVLinks leads. None is inactive."""

    def end(gpu, link):
        if link >= len(links[gpu]):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return links[gpu][link]

    def address(gpu):
        return SimpleNamespace(domain=0, bus=gpu, device=0)

    fakes = {
        "HandleByUUID": int,
        "PciInfo": address,
        "NvLinkState": lambda *link: end(*link) is not None,
        "NvLinkRemoteDeviceType": lambda *link: 2 * (end(*link) == "switch"),
        "NvLinkRemotePciInfo": lambda *link: address(end(*link)),
        "TopologyCommonAncestor": lambda *pair: 50 if 2 in pair else 10,
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", fake)
    found = paths.read_topology(["0", "1", "2"])
    names = [path_name(found[pair]) for pair in itertools.combinations(range(3), 2)]
    assert names == [f"{name}/host" for name in expected]  # peer access is for CUDA to say
    assert found[0, 1].nvswitch == (expected[0] == "NV17")
