"""What `--slurm` and `--ssh` decide without a cluster. tests/clusters has the rest."""

import math

import pytest

from tests.processes import trainrate
from trainrate.errors import UsageError
from trainrate.results.failures import blames_node, own_failure
from trainrate.v1.result_pb2 import Device
from trainrate_services.coordinator.launchers.selection import expand_nodes
from trainrate_services.coordinator.launchers.slurm import causes, submission
from trainrate_services.coordinator.launchers.slurm.cluster import Job, Node, parse_nodes
from trainrate_services.worker.attached import Greeting


def test_host_lists_are_expanded_and_labels_stay():
    assert expand_nodes(["gpu-[08-10,12],login", "r[1-2]n1,pool!=old"]) == [
        *("gpu-08", "gpu-09", "gpu-10", "gpu-12", "login", "r1n1", "r2n1", "pool!=old")
    ]


@pytest.mark.parametrize(
    "text",
    ["a[1-", "a[3-1]", "a]", "a[]", "a[1-99999999999]", "a[1-999]b[1-999]", "a[1-9999],b[1-9999]"],
)
def test_a_broken_or_huge_host_list_is_refused(text):
    with pytest.raises(UsageError, match=r"not a host list|over 10,000"):
        expand_nodes([text])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--slurm", "--ssh"], "only one of"),
        (["--drain"], "--drain needs --slurm"),
        (["--slurm", "--ssh-options=-v"], "--ssh-options needs --ssh"),
        (["--ssh", "--start-timeout=0"], "from 1 s"),
        (["--ssh", "--ssh-options=host"], "begin with an option"),
        (["--ssh"], "needs hosts"),
        (["--ssh", "--nodes=-v"], "not a host name"),
    ],
)
def test_options_that_cannot_work_are_refused(tmp_path, flags, words):
    (ssh := tmp_path / "ssh").write_text("#!/bin/sh\nexit 99\n")  # it is never reached
    ssh.chmod(0o755)
    done = trainrate("accept", *flags, cwd=tmp_path, env={"PATH": str(tmp_path)})
    assert done.returncode == 2 and words in done.stderr


@pytest.mark.parametrize(
    ("gres", "gpus", "gpu_type"),
    [
        ("(null)", 0, ""),
        ("gpu:8(S:0-1)", 8, ""),
        ("gpu:h100:4(S:0),gpu:h100:4(S:1)", 8, "h100"),
        ("gpu:a100:4(S:0,2),gpu:3g.40gb:2,shard:a100:32", 6, ""),
        ("mps:400,gpu:4090:2", 2, "4090"),
    ],
)
def test_the_gpus_that_slurm_lists_are_counted(gres, gpus, gpu_type):
    node = parse_nodes(f"a|all*|up|infinite|idle|a|{gres}|none\n")["a"]
    assert (node.gpus, node.gpu_type) == (gpus, gpu_type)


def test_a_node_outside_the_default_partition_gets_one_of_its_own():
    rows = ("old|down|infinite", "gpu|up|2-04:00:00", "long|up|infinite")
    node = parse_nodes("".join(f"a|{row}|idle|a|gpu:8|none\n" for row in rows))["a"]
    chosen = submission.choose_partition(node, "")
    assert (chosen.name, chosen.max_seconds) == ("gpu", 52 * 3600)
    assert submission.choose_partition(node, "cpu,long").max_seconds == math.inf


@pytest.mark.parametrize(
    ("job", "held", "state", "reason", "is_blamed"),
    [
        ("NODE_FAIL", "a", "down*", "Not responding", True),
        ("NODE_FAIL", "a", "idle", "none", True),
        ("NODE_FAIL", "a", "down", "new fans", False),
        ("NODE_FAIL", "a,b", "idle", "none", False),
        ("FAILED", "a", "drained", "Prolog error", False),
        ("SUSPENDED", "a", "allocated", "none", False),
    ],
)
def test_only_a_node_that_failed_is_blamed_for_its_job(job, held, state, reason, is_blamed):
    job = Job("1", job, held, "5:00", "1:00", "N/A", "None")
    ending = causes.job_ending(job, "a", Node(state, reason, "a", 8, []))
    assert blames_node(own_failure(ending)) == is_blamed


def test_a_node_that_slurm_drained_for_a_missing_gpu_fails():
    node = Node("inval", "gres/gpu count reported lower than configured (7 < 8)", "a", 8, [])
    assert causes.node_problem("a", node).cause == "missing_device"


@pytest.mark.parametrize(
    ("listed", "given", "found", "on_bus", "cause"),
    [
        (8, 8, 8, 8, None),
        (8, 8, 7, 7, "missing_device"),
        (7, 7, 7, 8, "unusable_device"),
        (0, 0, 8, 8, "unusable_device"),
        (0, 0, 0, 8, "unusable_device"),
        (8, 4, 4, 8, "unschedulable"),
    ],
)
def test_slurm_and_the_node_must_agree_on_its_gpus(listed, given, found, on_bus, cause):
    bus = {f"pci-{index}": "H100" for index in range(on_bus)} | {"pci-99": "display"}
    greeting = Greeting(host="a", port=1, sees_out=True, slurm_gpus=given, pci_gpus=bus)
    devices = [Device(pci_address=f"pci-{index}") for index in range(found)]
    mismatch = causes.gpu_mismatch("a", listed, greeting, devices, listed)
    assert (mismatch and mismatch.cause) == cause
