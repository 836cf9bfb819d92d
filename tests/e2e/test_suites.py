"""Whole suites on this machine, without containers."""

import pytest

from tests.processes import run_json, two_cores
from tests.support import milarun_profile
from trainrate_services.workloads import workload_names

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(1200)]

BRIEFLY = ["--preset=tiny", "--duration=0.3", "--warmup=0"]


def test_the_classic_suite_passes(tmp_path):
    results = run_json(tmp_path, "--suite=classic", "--device=cpu", *BRIEFLY)["results"]
    assert len([result for result in results if result["rate"]["value"] > 0]) == 18


def test_a_2020_profile_runs(tmp_path):
    # Its batches and half precision are for a GPU, and would take a CPU hours.
    lighter = ["--batch-size=2", "--precision=fp32", "--device=cpu", *BRIEFLY]
    results = run_json(tmp_path, "--suite", milarun_profile("standard"), *lighter)["results"]
    assert len([result for result in results if result["rate"]["value"] > 0]) == 18


@two_cores
def test_every_workload_trains_under_ddp(tmp_path):
    together = ["--device=cpu:0,cpu:1", "--placement=together", "--accumulation-steps=2"]
    results = run_json(tmp_path, "--suite=all", *together, "--evaluate", *BRIEFLY)["results"]
    on_one_node = [name for name in workload_names() if name != "fabric"]
    assert [r["workload"] for r in results if len(r["devices"]) == 2] == on_one_node


@two_cores
def test_acktr_shares_its_curvature_under_ddp(tmp_path):
    together = ["--device=cpu:0,cpu:1", "--placement=together", "--max-count=51200", "--evaluate"]
    (result,) = run_json(tmp_path, "atari", *together, "--algorithm=acktr")["results"]
    assert result["quality"]["mean_return"] > 100  # a random policy gets about 22
