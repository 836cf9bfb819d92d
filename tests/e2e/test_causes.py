"""A real CPU quota on a real container."""

import subprocess

import pytest

from benchmarks import causes
from tests.processes import ROOT

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(1800)]


def test_a_quota_on_the_container_is_named_as_the_cause():
    subprocess.run(["make", "images", "WORKLOADS=vae"], cwd=ROOT, check=True)
    _, named = causes.run_in_container("trainrate/vae", "vae", ["--cpus=0.3"])
    assert named["cpu_quota"] == "limited by the container's CPU quota"
    assert "data_wait" not in named
