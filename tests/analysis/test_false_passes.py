"""Situations in which other benchmark suites reported success.

That a real crash keeps the other results is shown in tests/cli/test_run.py, and that a real hang
ends as `timeout` with its processes gone, in tests/worker/test_service.py. Here each goes on to
every command that gives a verdict.
"""

import json
import os

import pytest

from tests.analysis.fleets import (
    command,
    failed,
    fleet,
    joined,
    pick,
    slowed,
    without,
)
from tests.processes import trainrate
from trainrate.analysis.nodes import judge_nodes
from trainrate.v1.result_pb2 import State

THREE = ["gpt", "bert", "vae"]


def rows(document):
    return {row["workload"]: row for row in document["workloads"]}


@pytest.mark.parametrize("cause", ["crashed", "timeout"])
def test_one_of_three_workloads_crashes_or_sleeps_forever(tmp_path, cause):
    run = failed(fleet("a", 1, THREE), cause, name="bert")
    status, report = command(tmp_path, "report", run, "--json")
    assert (status, report["complete"]) == (1, False) and "NaN" not in json.dumps(report)
    assert [rows(report)[name]["failures"] for name in THREE] == [0, 1, 0]
    assert rows(report)["gpt"]["rate"] and rows(report)["vae"]["rate"]
    status, diagnosis = command(tmp_path, "diagnose", run, "--json")
    assert status == 1
    assert [(job["workload"], job["cause"]) for job in diagnosis["failures"]] == [("bert", cause)]
    assert command(tmp_path, "compare", fleet("a", 1, THREE), run)[0] == 1
    assert judge_nodes(run)[0].verdict == "fail"


def test_a_result_lacks_a_workload_that_the_baseline_has(tmp_path):
    new = without(fleet(), name="bert")
    status, text = command(tmp_path, "compare", fleet(), new, "--fail-below", "3%")
    assert status == 3 and "a lacks bert" in text and "overall (7 of 8)" in text
    assert (
        rows(command(tmp_path, "compare", fleet(), new, "--json")[1])["bert"]["verdict"]
        == "missing"
    )
    assert judge_nodes(new, fleet())[0].verdict == "inconclusive"


def test_a_node_selector_matches_no_node(tmp_path):
    done = trainrate("run", "calibrate", "--nodes", "pool=new", "--out", tmp_path / "out")
    assert done.returncode == 2 and "No node matches pool=new" in done.stderr


def test_one_devices_job_never_ends(tmp_path):
    run = failed(fleet(), "lost", name="gpt", index=3)
    status, report = command(tmp_path, "report", run, "--json")
    assert (status, rows(report)["gpt"]["n"], rows(report)["gpt"]["failures"]) == (1, 8, 1)
    assert command(tmp_path, "diagnose", run, "--json")[1]["causes"] == {"lost": 1}


@pytest.mark.parametrize("state", [State.STATE_QUEUED, State.STATE_RUNNING, State.STATE_CANCELLED])
def test_a_run_was_saved_before_one_devices_job_ended(tmp_path, state):
    run = fleet()
    pick(run, name="gpt", index=3)[0].state = state
    for arguments in (["report", run], ["diagnose", run], ["compare", fleet(), run]):
        assert command(tmp_path, *arguments)[0] == 3
    assert judge_nodes(run)[0].verdict == "inconclusive"


def test_a_fleet_mixes_gpu_models(tmp_path):
    older = slowed(slowed(fleet("de", model="A100"), 0.6), 0.05, node="e", index=1)
    run = joined(slowed(fleet("abc"), 0.05, node="a", index=7), older, fleet("f", 1, model="T4"))
    _, found = command(tmp_path, "diagnose", run, "--json")
    assert found["models"] == {"H100": 24, "A100": 16, "T4": 1} and not found["slow_nodes"]
    assert {(lag["node"], lag["index"]) for lag in found["slow_devices"]} == {("a", 7), ("e", 1)}
    assert [node.verdict for node in judge_nodes(run)] == [
        *("fail", "pass", "pass", "pass", "fail", "inconclusive")
    ]


def test_cuda_is_asked_for_on_a_machine_with_none(tmp_path):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = trainrate("run", "calibrate", "--device", "cuda", "--out", tmp_path / "out", env=hidden)
    assert done.returncode == 2 and "has no cuda device" in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"params": {"batch_size": 64}}, "batch_size 32 → 64"),
        ({"params": {"precision": "fp16"}}, "precision bf16 → fp16"),
        ({"data": {"source": "/data/books", "fingerprint": "9f2c"}}, "data synthetic → 9f2c"),
        ({"revision": 2}, "revision 1 → 2"),
    ],
)
def test_two_results_differ_in_their_work(tmp_path, change, named):
    base, new = fleet("a", 1, THREE), fleet("a", 1, THREE)
    (other,) = pick(new, name="gpt")
    other.MergeFrom(type(other)(**change))
    status, text = command(tmp_path, "compare", base, new)
    assert status == 3 and named in text
    assert rows(command(tmp_path, "compare", base, new, "--json")[1])["gpt"]["ratio"] is None
    status, found = command(tmp_path, "compare", base, new, "--allow-different-work", "--json")
    assert status == 0 and rows(found)["gpt"]["ratio"] == 1 and rows(found)["gpt"]["differences"]
