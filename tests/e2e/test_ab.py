"""`trainrate ab` with an image as a side."""

import socket

import pytest

from tests.cli.test_ab import interrupted_after_a_pair, saved
from tests.e2e.containers import TAG, build_images, docker

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(1200)]

IMAGE = f"trainrate/calibrate:{TAG}"


def test_a_workload_runs_in_its_image_and_no_container_is_left(tmp_path):
    build_images("calibrate")
    sides = ["--base", ".", "--new", f"{IMAGE} OMP_NUM_THREADS=1"]
    status, document = interrupted_after_a_pair(*sides, "polynomial", cwd=tmp_path)
    assert (status, document["pairs"]) == (3, 1)
    assert {"what": "environment", "base": "this one", "new": IMAGE} in document["changes"]
    result = saved(tmp_path, "new").results[0]
    assert (result.node, result.software.prefix) == (socket.gethostname(), "/opt/venv")
    assert result.software.environment["OMP_NUM_THREADS"] == "1"
    mounts = docker(
        "ps", "--all", "--no-trunc", f"--filter=ancestor={IMAGE}", "--format={{.Mounts}}"
    )
    assert str(tmp_path) not in mounts
