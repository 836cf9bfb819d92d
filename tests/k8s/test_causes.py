"""States of Nodes, Jobs and Pods that a test cluster cannot be brought to cheaply."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from lightkube.resources.batch_v1 import Job
from lightkube.resources.core_v1 import Node, Pod

from tests.processes import trainrate
from trainrate.errors import UsageError
from trainrate_services.coordinator.launchers import Unreachable
from trainrate_services.coordinator.launchers.kubernetes.causes import Sighting
from trainrate_services.coordinator.launchers.kubernetes.nodes import (
    accelerators_to_take,
    choose_nodes,
    devices_of,
)

GPU = "nvidia.com/gpu"
SETTINGS = SimpleNamespace(resource=GPU, device="cuda")


def condition(kind, status="True", **words):
    return {"conditions": [{"type": kind, "status": status, **words}]}


def node(capacity=8, healthy=8, labels=None):
    amounts = {"capacity": {GPU: str(capacity)}, "allocatable": {GPU: str(healthy)}}
    return Node.from_dict({"metadata": {"labels": labels}, "status": condition("Ready") | amounts})


def container(name="worker", **state):
    status = {"name": name, "image": "", "imageID": "", "ready": False, "restartCount": 0}
    return {"containerStatuses": [status | {"state": state}]}


def seen(status, job=None, **changes):
    pod = Pod.from_dict({"spec": {"containers": [{"name": "worker"}]}, "status": status})
    known = {"node_name": "gpu-1", "node": node(), "job": Job.from_dict(job or {}), "pod": pod}
    return Sighting(**known | changes)


@pytest.mark.parametrize(
    ("sighting", "cause", "words"),
    [
        (
            seen(container(terminated={"exitCode": 137, "reason": "OOMKilled"})),
            "out_of_memory",
            "worker.resources",
        ),
        (
            seen({"phase": "Failed", "reason": "Evicted", "message": "low on memory"}),
            "evicted",
            "low on memory",
        ),
        (
            seen({"phase": "Failed", "reason": "UnexpectedAdmissionError"}),
            "unschedulable",
            "UnexpectedAdmissionError",
        ),
        (
            seen({}, {"spec": {"suspend": True, "template": {}}}, pod_deleted=True),
            "evicted",
            "queue",
        ),
        (
            seen({}, {"status": condition("Failed", reason="DeadlineExceeded")}, pod_deleted=True),
            "timeout",
            "deadline",
        ),
        (seen(container(terminated={"exitCode": 1, "message": "Boom"})), "crashed", "Boom"),
        (seen(container(terminated={"exitCode": 0})), "lost", "abandonSeconds"),
        (replace(seen({}, pod_deleted=True), job=None), "lost", "Job is gone"),
        (seen({}, node=None), "node_lost", "left the cluster"),
    ],
)
def test_a_loss_has_its_cause(sighting, cause, words):
    assert sighting.loss().cause == cause
    assert words in str(sighting.loss())


@pytest.mark.parametrize(
    ("sighting", "cause"),
    [
        (seen(container(waiting={"reason": "ImagePullBackOff"})), "image_pull"),
        (seen(container(waiting={"reason": "CreateContainerConfigError"})), "unschedulable"),
        (seen(condition("PodScheduled", "False", reason="Unschedulable")), "unschedulable"),
        (seen({}, pod=None), "unschedulable"),
    ],
)
def test_an_obstacle_may_pass(sighting, cause):
    assert sighting.loss() is None
    assert sighting.obstacle().cause == cause


@pytest.mark.parametrize(
    "status",
    [
        container(waiting={"reason": "ContainerCreating"}),
        container("mesh", terminated={"exitCode": 1}),
    ],
)
def test_a_slow_pull_or_a_sidecars_end_is_no_trouble(status):
    assert seen(status).loss() is None and seen(status).obstacle() is None


def test_a_node_cannot_pass_without_its_unhealthy_gpu():
    ailing = node(capacity=8, healthy=7)
    names = [device.name for device in devices_of("gpu-1", ailing, SETTINGS)]
    assert names == [f"cuda:{index}" for index in range(8)]
    with pytest.raises(Unreachable, match="Only 7 of the 8"):
        accelerators_to_take("gpu-1", ailing, GPU, names)
    assert accelerators_to_take("gpu-1", ailing, GPU, ["cuda:3"]) == 7


def test_a_node_without_the_resource_fails_when_chosen_and_is_no_default():
    nodes = {"gpu-1": node(), "bare": node(0, 0, {"pool": "new"})}
    assert choose_nodes([], nodes, GPU) == ["gpu-1"]
    assert choose_nodes(["pool=new"], nodes, GPU) == ["bare"]
    with pytest.raises(Unreachable, match="advertises no"):
        devices_of("bare", nodes["bare"], SETTINGS)
    with pytest.raises(UsageError, match="No node advertises"):
        choose_nodes([], nodes, "amd.com/gpu")


def test_a_worker_that_gets_no_job_exits(tmp_path):
    arguments = ("--listen=127.0.0.1:0", "--metrics-listen=off", f"--state={tmp_path}")
    done = trainrate("serve", "calibrate", *arguments, "--exit-when-idle=0.1")
    assert done.returncode == 0 and "No job for 0.1 s" in done.stderr
