import pytest

from tests.processes import run_json, two_cores
from trainrate.results import struct_values
from trainrate.spec.spec import ineffective, resolve
from trainrate_services.suites import builtin_suite
from trainrate_services.workloads import builtin_workload, workload_names

PROBES = {"matmul", "bandwidth", "all_reduce"}


def test_all_holds_every_workload_and_only_all_reduce_needs_two_devices():
    entries = builtin_suite("all").workloads
    assert [entry.workload for entry in entries] == workload_names()
    assert [entry.workload for entry in entries if entry.min_devices] == ["all_reduce"]


def test_acceptance_holds_the_probes_and_eight_workloads_with_valid_gpu_settings():
    entries = builtin_suite("acceptance").workloads
    names = {entry.workload for entry in entries}
    assert names >= PROBES and len(names - PROBES) >= 8
    for entry in entries:
        spec = builtin_workload(entry.workload).spec
        changes = struct_values(entry.gpu_params) | struct_values(entry.params)
        settings = resolve(spec, entry.gpu_preset or "standard", changes)
        assert not ineffective(spec, settings, changes)
        assert (entry.placement or spec.placement) in ("each", "per_node")


def test_acceptances_timeouts_leave_room_to_set_up_and_add_up_to_15_minutes():
    suite = builtin_suite("acceptance")
    timeouts = [entry.options.timeout or suite.options.timeout for entry in suite.workloads]
    assert sum(timeouts) <= 15 * 60
    for entry, timeout in zip(suite.workloads, timeouts, strict=True):
        assert timeout >= 25 + (entry.options.max_duration or suite.options.max_duration)


def test_acceptance_says_when_it_leaves_out_all_reduce(tmp_path):
    plan = run_json(tmp_path, "--suite=acceptance", "--device=cpu", "--dry-run")
    assert "all_reduce" not in {result["workload"] for result in plan["results"]}
    assert "all_reduce was left out" in str(plan["notices"])


@pytest.mark.e2e
@pytest.mark.timeout(1200)
@two_cores
def test_acceptance_runs_on_cpus(tmp_path):
    briefly = ["--duration=0.3", "--warmup=0", "--timeout=600"]
    run = run_json(tmp_path, "--suite=acceptance", "--device=cpu:0,cpu:1", *briefly)
    assert {result["preset"] for result in run["results"]} == {"tiny"}
    assert "all_reduce" in {result["workload"] for result in run["results"]}
