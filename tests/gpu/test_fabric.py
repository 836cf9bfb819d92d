"""`fabric` over NCCL, with two agents on this machine, which NCCL takes for two hosts."""

from contextlib import ExitStack

import pytest

from tests.processes import run_json, serve
from trainrate.training.devices import identify
from trainrate_services.workloads.fabric.nics import nearest_nics

pytestmark = pytest.mark.gpu


def measure(tmp_path, gpu, *flags):
    with ExitStack() as stack:
        agents = {node: stack.enter_context(serve("node", tmp_path / node)) for node in "ab"}
        named = (f"--agent={node}={agent.address}" for node, agent in agents.items())
        target = stack.enter_context(serve("coordinator", tmp_path / "head", *named)).address
        run = run_json(tmp_path / "out", "fabric", f"--target={target}", f"--device={gpu}", *flags)
    (result,) = run["results"]
    fabric = result["fabric"]
    assert not [pair for each in fabric["rounds"] for pair in each["pairs"] if pair["error"]]
    assert len(fabric["rounds"]) > 1, "a process must make a second communicator"
    assert [nic["device"] for nic in fabric["nics"]] == [gpu, gpu]
    assert 0 < fabric["nics"][0]["latency"] < fabric["bytes"] / result["rate"]["value"]
    return result


def test_a_named_interface_is_the_only_path(gpus, tmp_path):
    assert measure(tmp_path, gpus[0], "--interfaces=lo")["transports"] == ["NET/Socket"]


def test_by_default_a_gpu_goes_through_its_nearest_rdma_nic_if_it_has_one(gpus, tmp_path):
    nearest = nearest_nics([identify(gpus[0]).pci_address])
    result = measure(tmp_path, gpus[0])
    assert result["fabric"]["nics"][0]["interface"] == nearest.get(0, "lo")
    assert all(each.startswith("NET/IB") == bool(nearest) for each in result["transports"])
