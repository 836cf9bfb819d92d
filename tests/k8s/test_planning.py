"""What the coordinator's planner makes of Nodes that a test cluster does not have."""

import asyncio
from types import SimpleNamespace

import pytest
from lightkube.resources.core_v1 import Node

from tests.k8s.rendering import part, render, settings_of
from trainrate.analysis.nodes import judge_nodes
from trainrate.errors import UsageError
from trainrate.v1.coordinator_pb2 import CoordinatorServiceRunRequest
from trainrate.v1.request_pb2 import Suite, SuiteEntry
from trainrate.v1.result_pb2 import Run
from trainrate_services.coordinator.launchers import Unreachable
from trainrate_services.coordinator.launchers.kubernetes.launcher import KubernetesLauncher
from trainrate_services.coordinator.plan import plan_run
from trainrate_services.coordinator.runs import Runs
from trainrate_services.coordinator.store import Store

GPU, MIG = "nvidia.com/gpu", "nvidia.com/mig-1g.10gb"
NEW = {"key": "new", "value": "yes", "effect": "NoSchedule"}
CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
any_gpus = pytest.mark.parametrize("devices", [[], ["cuda"], ["cuda:0"], ["cuda:7"]], ids=str)


def node(capacity=8, healthy=None, labels=None, taints=(), other=None):
    def amounts(count):
        return {"cpu": "224", **({} if count is None else {GPU: str(count)}), **(other or {})}

    status = {
        "conditions": [{"type": "Ready", "status": "True"}],
        "capacity": amounts(capacity),
        "allocatable": amounts(capacity if healthy is None else healthy),
    }
    spec = {"taints": list(taints), "unschedulable": CORDON in taints}
    return Node.from_dict({"metadata": {"labels": labels}, "spec": spec, "status": status})


class Snapshot:
    """A cluster's informers, with no API behind them."""

    def __init__(self, nodes, dra):
        self.nodes, self.jobs = SimpleNamespace(present=nodes), SimpleNamespace(present={})
        self._slices = {"gpu.nvidia.com": set(dra)}

    async def find_dra_nodes(self, driver):
        self.dra_nodes = self._slices[driver]


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return settings_of(render({}), tmp_path_factory.mktemp("settings"))


def launcher_for(settings, dra=(), **nodes):
    return KubernetesLauncher(settings, Snapshot(nodes, dra), [])


def selected(launcher, *terms):
    return list(asyncio.run(launcher.select(terms)))


def planned(launcher, *terms, devices=()):
    """The results of the node `it`."""
    entry = SuiteEntry(name="matmul", workload="matmul", placement="each")
    suite = Suite(workloads=[entry], repeat=1, devices=devices, nodes=terms)
    plan = asyncio.run(plan_run(suite, asyncio.run(launcher.select(terms)), launcher))
    return [result for result in plan.results if result.node == "it"]


def refusal(launcher, *terms, devices=()):
    """Its cause, the node's verdict and the message."""
    (result,) = planned(launcher, *terms, devices=devices)
    (verdict,) = judge_nodes(Run(results=[result]))
    return result.failure.cause, verdict.verdict, result.failure.message


def is_measured(launcher, *terms, devices=()):
    results = planned(launcher, *terms, devices=devices)
    return bool(results) and not any(result.HasField("failure") for result in results)


@any_gpus
@pytest.mark.parametrize(
    ("it", "words"),
    [
        (node(8, healthy=7), "offers 7 nvidia.com/gpu, but its capacity is 8"),
        (node(8, healthy=0), "offers no"),
        (node(0), "offers no"),
        (node(0, taints=[NEW]), "offers no"),
        (node(0, other={MIG: "0"}), "offers no"),
        (node(None, labels={f"{GPU}.present": "true"}), "offers no"),
        (node(None, labels={"cloud.google.com/gke-accelerator": "nvidia-l4"}), "offers no"),
        (node(None, taints=[{"key": GPU, "effect": "NoSchedule"}]), "offers no"),
        (node(4, labels={f"{GPU}.count": "8"}), "gpu.count says 8"),
        (node(4, labels={"trainrate/gpu-count": "8"}), "gpu-count says 8"),
        (node(7, labels={f"{GPU}.count": "7"}), "peer, a machine of the same kind, has 8"),
    ],
)
def test_a_node_that_has_lost_gpus_is_selected_and_fails(settings, it, words, devices):
    launcher = launcher_for(settings, it=it, peer=node())
    cause, verdict, message = refusal(launcher, devices=devices)
    assert (cause, verdict) == ("missing_device", "fail") and words in message


@pytest.mark.parametrize(
    ("it", "count"),
    [
        (node(4), 4),
        (node(6, labels={f"{GPU}.product": "L40S"}), 6),
        (node(6, other={"cpu": "64"}), 6),
        (node(7, labels={"trainrate/gpu-count": "7"}), 7),
        (node(8, healthy=7, labels={"trainrate/gpu-count": "7"}), 7),
        (node(labels={"nvidia.com/mig.strategy": "single", f"{GPU}.replicas": "1"}), 8),
        (node(other={MIG: "0"}), 8),
        (node(1, labels={f"{GPU}.product": "A100-MIG-7g.80gb"}), 1),
        (node(taints=[NEW | {"effect": "PreferNoSchedule"}, NEW | {"key": GPU}]), 8),
    ],
)
def test_a_healthy_node_is_measured_whole(settings, it, count):
    results = planned(launcher_for(settings, dra=["it"], it=it, peer=node()))
    assert [result.device for result in results] == [f"cuda:{index}" for index in range(count)]


@pytest.mark.parametrize(
    ("labels", "model", "has_fp8"),
    [
        ({f"{GPU}.product": "NVIDIA-H200"}, "qwen3_30b_a3b", True),
        ({"cloud.google.com/gke-accelerator": "nvidia-tesla-a100"}, "olmoe_1b_7b", False),
        ({}, "granite_1b_a400m", False),
    ],
)
def test_the_llm_suite_is_sized_by_the_nodes_labels(settings, labels, model, has_fp8):
    launcher = launcher_for(settings, it=node(labels=labels))
    request = CoordinatorServiceRunRequest(suite="llm")
    run, _ = asyncio.run(Runs(launcher, Store(None)).plan(request))
    models = {result.name: dict(result.params).get("model") for result in run.results}
    assert models["fsdp_moe"] == model and ("dense_fp8" in models) == has_fp8


def test_a_peers_replicas_are_no_gpus(settings):
    assert is_measured(
        launcher_for(settings, it=node(6), peer=node(24, labels={f"{GPU}.replicas": "4"}))
    )


@any_gpus
@pytest.mark.parametrize(
    ("it", "dra", "words"),
    [
        (node(56, labels={f"{GPU}.product": "A100-MIG-1g.10gb"}), [], "Turn MIG off"),
        (node(7, labels={"cloud.google.com/gke-gpu-partition-size": "1g.5gb"}), [], "MIG off"),
        (node(None, other={MIG: "56"}), [], "Turn MIG off"),
        (node(1, other={MIG: "49"}), [], "Turn MIG off"),
        (node(32, labels={f"{GPU}.replicas": "4"}), [], "Turn sharing off"),
        (node(None), ["it"], "only through DRA"),
        (node(0), ["it"], "only through DRA"),
        (node(0, labels={f"{GPU}.workload.config": "vm-passthrough"}), [], "virtual machines"),
        (node(0, labels={f"{GPU}.deploy.operands": "false"}), [], "has no device plugin"),
        (node(labels={"trainrate/gpu-count": "eight"}), [], "Make it a number"),
        (node(taints=[NEW]), [], "new=yes:NoSchedule. Tolerate that in"),
    ],
)
def test_a_setting_is_explained_and_blames_no_node(settings, it, dra, words, devices):
    launcher = launcher_for(settings, dra, it=it, peer=node())
    cause, verdict, message = refusal(launcher, devices=devices)
    assert (cause, verdict) == ("unschedulable", "inconclusive") and words in message


def test_a_cluster_without_the_device_plugin_blames_no_node(settings):
    launcher = launcher_for(settings, it=node(None, labels={f"{GPU}.present": "true"}))
    assert refusal(launcher)[:2] == ("unschedulable", "inconclusive")
    with pytest.raises(UsageError, match="No node advertises"):
        selected(launcher_for(settings, it=node(None)))


@pytest.mark.parametrize("it", [node(None), node(0, labels={"trainrate/gpu-count": "0"})])
def test_a_cpu_node_is_no_default_and_is_not_blamed(settings, it):
    launcher = launcher_for(settings, it=it, peer=node())
    assert selected(launcher) == ["peer"]
    assert refusal(launcher, "it")[:2] == ("unschedulable", "inconclusive")


def test_the_cpu_needs_no_gpu_but_a_place_on_the_node(settings):
    for it in (node(0), node(None), node(None, other={MIG: "56"})):
        assert is_measured(launcher_for(settings, it=it), "it", devices=["cpu"])
    tainted = launcher_for(settings, it=node(taints=[NEW]))
    assert "tainted" in refusal(tainted, devices=["cpu"])[2]


def test_a_gpu_that_goes_after_planning_fails_the_node(settings):
    launcher, work = launcher_for(settings, **{"gpu-1": node(4)}), part()
    work.request.devices[:] = [f"cuda:{index}" for index in range(8)]
    selected(launcher)
    with pytest.raises(Unreachable, match="planned with 8") as caught:
        asyncio.run(launcher.start(work))
    assert caught.value.cause == "missing_device"


@pytest.mark.parametrize(
    ("toleration", "is_enough"),
    [
        ({"operator": "Exists"}, True),
        ({"key": "new", "operator": "Exists"}, True),
        (NEW, True),
        (NEW | {"value": "no"}, False),
        (NEW | {"effect": "NoExecute"}, False),
        ({"key": "old", "operator": "Exists"}, False),
    ],
)
def test_a_toleration_must_match_the_taint(toleration, is_enough, tmp_path):
    settings = settings_of(render({"worker": {"tolerations": [toleration]}}), tmp_path)
    assert is_measured(launcher_for(settings, it=node(taints=[NEW]))) == is_enough


def test_a_cordoned_node_is_measured_only_if_it_is_asked_for(settings):
    it = node(labels={"pool": "new"}, taints=[CORDON])
    launcher = launcher_for(settings, it=it, peer=node())
    assert is_measured(launcher, "it") and is_measured(launcher, "pool=new")
    assert selected(launcher) == ["peer"]
    assert launcher.left_out([]) == ["Left out as cordoned: it. Ask for them with --nodes."]
    assert launcher.left_out(["peer"]) == []
    with pytest.raises(UsageError, match="cordoned: it"):
        selected(launcher_for(settings, it=it))


def test_a_cordon_that_the_values_tolerate_leaves_no_node_out(tmp_path):
    settings = settings_of(render({"worker": {"tolerations": [CORDON]}}), tmp_path)
    assert is_measured(launcher_for(settings, it=node(taints=[CORDON])))


def affinity(key, operator, *values):
    term = {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    return {"affinity": {"nodeAffinity": required}}


@pytest.mark.parametrize(
    "spec",
    [
        {"nodeSelector": {"rack": "2"}},
        affinity("rack", "In", "2", "3"),
        affinity("rack", "NotIn", "1"),
        affinity("rack", "Gt", "1"),
        affinity("old", "DoesNotExist"),
    ],
)
def test_a_node_that_the_patch_excludes_is_no_default_and_is_explained(spec, tmp_path):
    settings = settings_of(render({"worker": {"podPatch": {"spec": spec}}}), tmp_path)
    it, peer = node(labels={"rack": "1", "old": ""}), node(labels={"rack": "2"})
    launcher = launcher_for(settings, it=it, peer=peer)
    assert selected(launcher) == ["peer"]
    assert launcher.left_out([]) == ["Left out by worker.podPatch's node selection: it."]
    cause, _, message = refusal(launcher, "it")
    assert cause == "unschedulable" and "worker.podPatch" in message
