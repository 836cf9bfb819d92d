import json

import pytest

from tests.analysis.fleets import fleet, outcomes, without
from tests.coordinator.test_plan import plan
from tests.processes import run_json, trainrate, two_cores
from trainrate.results.runs import struct_values
from trainrate.spec.spec import ineffective, resolve
from trainrate_services.suites import builtin_suite
from trainrate_services.workloads import builtin_workload, workload_names

PROBES = {"matmul", "memory", "bandwidth", "all_reduce", "peer_copy"}


def test_all_holds_every_workload_and_only_the_probes_of_links_need_two_devices():
    entries = builtin_suite("all").workloads
    assert [entry.workload for entry in entries] == workload_names()
    need_two = [entry.workload for entry in entries if entry.min_devices]
    assert need_two == ["all_reduce", "collectives", "peer_copy"]


def test_acceptance_holds_the_probes_and_eight_workloads_with_valid_gpu_settings():
    entries = builtin_suite("acceptance").workloads
    names = {entry.workload for entry in entries}
    assert names >= PROBES and len(names - PROBES) >= 8
    for entry in entries:
        spec = builtin_workload(entry.workload).spec
        changes = struct_values(entry.gpu_params) | struct_values(entry.params)
        settings = resolve(spec, entry.gpu_preset or "standard", changes)
        assert not ineffective(spec, settings, changes)
        assert (entry.placement or spec.placement) in ("each", "per_node", "solo")


def test_acceptance_measures_8_gpus_within_8_minutes_and_set_up_takes_none_of_that():
    run, jobs = plan(gpus=8, suite="acceptance")
    options = [run.results[job.indices[0]].options for job in jobs]
    assert sum(each.warmup + each.max_duration for each in options) < 8 * 60
    assert sum(each.measure_timeout for each in options) <= 15 * 60
    for each in options:
        assert each.measure_timeout >= 2 * (each.warmup + each.max_duration)
        assert each.timeout - each.measure_timeout == each.setup_timeout >= 600


@pytest.mark.parametrize("devices", [1, 8])
def test_a_baseline_without_the_memory_probe_lets_a_node_pass(devices):
    names = [entry.name or entry.workload for entry in builtin_suite("acceptance").workloads]
    baseline = without(fleet("a", devices, names), name="memory")
    assert outcomes(fleet("a", devices, names, seed=1), baseline) == {"pass"}


def test_acceptance_copies_to_and_from_the_host_on_one_gpu_at_a_time():
    run, jobs = plan(gpus=8, suite="acceptance")
    alone = [run.results[job.indices[0]].name for job in jobs if len(job.parts[0].devices) == 1]
    assert alone == ["bandwidth_to_device"] * 8 + ["bandwidth_to_host"] * 8


def test_acceptance_says_when_it_leaves_out_all_reduce(tmp_path):
    planned = run_json(tmp_path, "--suite=acceptance", "--device=cpu", "--dry-run")
    assert "all_reduce" not in {result["workload"] for result in planned["results"]}
    assert "all_reduce was left out" in str(planned["notices"])


@pytest.mark.e2e
@pytest.mark.timeout(1200)
@two_cores
def test_acceptance_runs_on_cpus(tmp_path):
    briefly = ["--duration=0.3", "--warmup=0", "--timeout=600"]
    suite = ["--suite=acceptance", "--device=cpu:0,cpu:1", "--json", f"--out={tmp_path}"]
    done = trainrate("run", *suite, *briefly)
    run = json.loads(done.stdout)
    # Other load may slow one core, and so decides which verdict it is.
    (node,) = run["verdicts"]
    assert run["state"] == "STATE_SUCCEEDED" and done.returncode == (node["verdict"] == "fail")
    assert {result["preset"] for result in run["results"]} == {"tiny"}
    assert "all_reduce" in {result["workload"] for result in run["results"]}
