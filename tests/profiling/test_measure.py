"""`trainrate measure --profile`, on a script with things planted in it."""

import json
import sys
from pathlib import Path

import pytest

from tests.processes import trainrate
from tests.profiling.support import line_of

pytestmark = pytest.mark.e2e

SCRIPT = Path(__file__).with_name("planted_script.py")


def measure(out, *arguments):
    options = ["--profile", "--json", "--duration=0.5", "--warmup=0.1", f"--out={out}"]
    done = trainrate("measure", *options, "--", sys.executable, SCRIPT, *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    (result,) = json.loads(done.stdout)["results"]
    (trace,) = map(Path, result["files"])
    assert trace.is_relative_to(out) and trace.is_file()
    return result["profile"]


def test_each_plant_is_named(tmp_path):
    profile = measure(tmp_path / "out", "planted")
    assert {advice["cause"] for advice in profile["advice"]} == {"data", "operator"}
    operator, (sync,) = profile["operators"][0], profile["host_syncs"]
    assert operator["name"] == "Slow"
    assert operator["source"]["line"] == line_of(SCRIPT, "Slow.apply")
    assert sync["source"]["line"] == line_of(SCRIPT, ".item()")
    assert sync["source"]["file"] == str(SCRIPT)


def test_a_healthy_script_has_no_finding(tmp_path):
    profile = measure(tmp_path / "out")
    assert [advice["cause"] for advice in profile["advice"]] == ["none"]
    assert not profile["host_syncs"]
