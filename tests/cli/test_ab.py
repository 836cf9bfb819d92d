"""`trainrate ab` with real sides."""

import json
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.processes import TRAINRATE, trainrate
from trainrate.results.runs import read_run, state_name

pytestmark = pytest.mark.e2e

SCRIPT = """
import importlib.util, os, sys, time

if "--crash" in sys.argv:
    sys.exit("No such option.")
import torch

with open(os.environ["NOTES"], "a") as notes:
    print(sys.prefix, bool(importlib.util.find_spec("trainrate")), *sys.argv[1:], file=notes)
optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
while True:
    time.sleep(0.01)
    optimizer.step()
"""
BRIEFLY = ("--duration=0.3", "--warmup=0", "--sample-duration=0.05")


@pytest.fixture
def other(tmp_path):
    """An environment with this torch, and neither trainrate nor gRPC."""
    venv.create(folder := tmp_path / "other env", symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "trainrate" not in path.name and not path.name.startswith("grpc"):
            (packages / path.name).symlink_to(path)
    (packages / "only_here-1.0.dist-info").mkdir()
    (packages / "only_here-1.0.dist-info/METADATA").write_text("Name: only_here\nVersion: 1.0\n")
    return folder


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.setenv("NOTES", str(tmp_path / "notes"))
    (tmp_path / "train.py").write_text(SCRIPT)
    return "--", sys.executable, "train.py"


def interrupted_after_a_pair(*arguments, cwd):
    """The exit status and the document."""
    command = [*TRAINRATE, "ab", "--json", "--out=out", *BRIEFLY, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=cwd, text=True, **pipes) as process:
        told = ""
        while "pair 1  new" not in told:
            told += (line := process.stderr.readline())
            assert line, told
        process.send_signal(signal.SIGINT)
        document, rest = process.communicate()
    assert document, told + rest
    return process.returncode, json.loads(document)


def saved(folder, side):
    return read_run(folder / "out" / side / "run.json")


def test_sides_alternate_each_in_its_own_environment(tmp_path, other, script):
    sides = ["--base", f"'{other}'", "--new", "MODE=fast --items-per-step 1000 --flag"]
    options = ["--items-per-step=1", "--out=out", "--json", "--max-pairs=2", "--fail-below=99%"]
    done = trainrate("ab", *sides, *options, *BRIEFLY, *script, cwd=tmp_path)
    assert done.returncode == 0, done.stderr + done.stdout
    base, new = f"{other} False", f"{sys.prefix} True --flag"
    assert (tmp_path / "notes").read_text().splitlines() == [base, new, new, base]
    document = json.loads(done.stdout)
    assert document["pairs"] == 2 and document["overall"]["ratio"] > 10
    changes = {change["what"]: change for change in document["changes"]}
    assert changes["MODE"]["new"] == "fast"
    assert changes["packages on one side only"]["base"] == "only-here"
    assert [result.repeat for result in saved(tmp_path, "base").results] == [0, 1]
    assert trainrate("compare", "out/new", "out/new", cwd=tmp_path).returncode == 0


def test_a_new_side_that_crashes_fails(tmp_path, script):
    options = ["--base=.", "--new=--crash", "--junit=junit.xml", *BRIEFLY]
    done = trainrate("ab", *options, *script, cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    assert "train failed on the new side" in done.stdout and "pair 2" not in done.stderr
    assert "No such option." in next(tmp_path.glob("results/*/logs/1-new.log")).read_text()
    assert 'failures="2"' in (tmp_path / "junit.xml").read_text()


def test_a_command_that_leaves_its_side_is_refused(tmp_path, other, script):
    (tmp_path / "train.sh").write_text(f"exec '{sys.executable}' train.py")
    sides = ["--base", f"'{other}'", "--new=."]
    done = trainrate("ab", *sides, *BRIEFLY, "--", "sh", "train.sh", cwd=tmp_path)
    assert done.returncode == 2
    assert f"It trained in {sys.prefix}, and not in {other}" in done.stderr


def test_a_workload_borrows_trainrate_and_ctrl_c_keeps_its_results(tmp_path, other):
    sides = ["--base", f"'{other}'", "--new", "OMP_NUM_THREADS=1 batch_size=64"]
    status, document = interrupted_after_a_pair(*sides, "polynomial", "vae", cwd=tmp_path)
    assert (status, document["outcome"]) == (3, "inconclusive")
    assert "borrowed" in document["notes"][0]
    base, new = saved(tmp_path, "base"), saved(tmp_path, "new")
    assert [state_name(result.state) for result in base.results] == ["succeeded", "cancelled"]
    assert base.results[0].software.prefix == str(other)
    assert new.results[0].software.environment["OMP_NUM_THREADS"] == "1"
    assert new.results[0].params["batch_size"] == 64 != base.results[0].params["batch_size"]
