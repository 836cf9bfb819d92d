"""What `ab` makes of its sides, and what it refuses before it measures."""

import re
import shlex
import shutil
import subprocess
import venv
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.processes import ROOT
from tests.support import need
from trainrate.errors import UsageError
from trainrate_services.cli.commands.ab import command
from trainrate_services.cli.commands.ab.lending import lend
from trainrate_services.cli.commands.ab.sides import Side, read_side


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    venv.create("old env", symlinks=True)
    (tmp_path / "a:b").mkdir()
    (tmp_path / "train.py").touch(0o755)
    return tmp_path


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", {}),
        (".", {}),
        ("'old env'", {"python": "old env/bin/python"}),
        ("'./old env/bin/python3'", {"python": "old env/bin/python3"}),
        ("nvcr.io/nvidia/pytorch:25.01-py3", {"image": "nvcr.io/nvidia/pytorch:25.01-py3"}),
        ("image:mine", {"image": "mine"}),
        ("docker://mine", {"image": "mine"}),
        ("A=1 B='x y=z' C=", {"variables": {"A": "1", "B": "x y=z", "C": ""}}),
        ("--lr -1 --size 3 4 a.b=c", {"arguments": ["--lr", "-1", "--size", "3", "4", "a.b=c"]}),
        ("-- big.yaml -D A=1", {"arguments": ["big.yaml", "-D", "A=1"]}),
        ("workdir:a:b", {"workdir": "a:b"}),
        (
            "batch_size=64 i:1 --precision bf16 A=1",
            {"image": "i:1", "variables": {"A": "1"}}
            | {"arguments": ["batch_size=64", "--precision", "bf16"]},
        ),
    ],
)
def test_the_forms_of_a_side(folder, text, expected):
    side = read_side("new", text)
    paths = {key: folder / expected[key] for key in ("python", "workdir") if key in expected}
    assert side == Side("new", label=side.label, **expected | paths)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("bf16", "none of these"),
        ("venvs/missing", "does not exist"),
        ("./a:b", "no Python environment"),
        ("./train.py", "not a Python interpreter"),
        ("a:b", "a path or an image"),
        ("'old env' i:1", "two environments"),
        ("--compile A=1", "may be a value of --compile"),
        ("--precision bf16 'old env'", "may be a value of --precision"),
        ("A=1 A=2", "set twice"),
        ("image:--privileged", "not the name of an image"),
        ("workdir:missing", "names no folder"),
        ("'open", "No closing quotation"),
    ],
)
def test_a_wrong_side_is_refused_with_the_forms(text, problem):
    with pytest.raises(UsageError, match=f"(?s)--new: .*{problem}.*A SIDE is any of these"):
        read_side("new", text)


@settings(
    max_examples=100, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(st.text("aA1 =:-/.'~\\\n"))
def test_any_side_is_read_or_refused(text):
    try:
        assert read_side("new", text).label
    except UsageError as error:
        assert "A SIDE is" in str(error)


def test_a_sides_label_holds_no_secret():
    assert "hunter2" not in read_side("new", "HF_TOKEN=hunter2 --api-key hunter2").label


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("--new \"'old env'\" -- python train.py", "no torch. Run: .*old env/bin/python' -m pip"),
        ("--new . vae -- python train.py", "not both"),
        ("--new . --device cpu -- python train.py", "Set CUDA_VISIBLE_DEVICES"),
        ("--new . --suite quick -- python train.py", "--suite is for workloads"),
        ("--new . -- pyhton train.py", "no program"),
        ("--new . --items-per-step 3 vae", "is for a command"),
        ("--new . vae --target host:1", "--target is an option of `run`"),
        ("--new . --docker-options=-v vae", "needs a side that is an image"),
        ("--new . vae --base out=x", "--out cannot differ"),
        ("--new . vae --base workdir:.", "is for a command"),
        ("--new . vae --device cpu --base batch_sise=1", "--base batch_sise=1: .*batch_size"),
    ],
)
def test_nothing_is_measured_or_saved_after_bad_input(folder, words, problem):
    arguments = ["--base", ".", *shlex.split(words)]
    with pytest.raises(UsageError, match=problem):
        CliRunner().invoke(command, arguments, catch_exceptions=False)
    assert not (folder / "results").exists()


def test_a_saved_comparison_is_not_overwritten(folder):
    (folder / "out/new").mkdir(parents=True)
    (folder / "out/new/run.json").touch()
    with pytest.raises(UsageError, match="holds a run"):
        CliRunner().invoke(command, ["--base=", "--new=", "--out=out"], catch_exceptions=False)


def test_what_is_lent_replaces_nothing_and_holds_no_part_of_torch(folder):
    lend(folder / "lent", {"numpy", "protobuf"}, Path("/"))
    names = {path.name for path in (folder / "lent").iterdir()}
    assert {"trainrate", "trainrate_services", "google", "pynvml.py", "scipy"} <= names
    assert not names & {"numpy", "torch", "torchvision", "torchao", "triton", "nvidia"}


def test_the_workflow_in_the_docs_is_valid():
    need(shutil.which("actionlint"), "actionlint is not installed")
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/your-script.md").read_text(), re.S)
    (workflow,) = (block for block in blocks if "runs-on" in block)
    done = subprocess.run(["actionlint", "-"], input=workflow, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    words = shlex.split(re.search(r"trainrate ab ((?:.*\\\n)*.*)", workflow)[1].replace("\\\n", ""))
    assert not command.make_context("ab", words).params["words"]  # no unknown option
