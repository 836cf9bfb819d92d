"""`trainrate measure` on real scripts. Their own logs give the truth, at whatever speed."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from benchmarks.measure_accuracy import LAUNCHERS, trial
from trainrate.errors import UsageError
from trainrate_services.cli.main import app

MEASURE = (sys.executable, "-m", "trainrate_services.cli", "measure")
BRIEFLY = ("--duration", "0.3", "--warmup", "0", "--sample-duration", "0.05")
SCRIPT = """
import atexit, os, sys, time, torch

model = torch.nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
loader = torch.utils.data.DataLoader(torch.ones(8000, 3), 8, num_workers=1)
atexit.register(print, "atexit ran")
torch.set_num_threads(1)
try:
    for step, batch in enumerate(loader):
        try:
            model(batch).sum().backward()
            optimizer.step()
        except Exception:
            pass
        time.sleep(0.005)
        if step == 20 and sys.argv[1] == "fails":
            raise ValueError("no more with password=correct-horse")
        if step == 20 and sys.argv[1] == "ends":
            break
        if step == 20:
            open("stepping", "w").close()
finally:
    print("finally ran in", getattr(sys, "customized", None))
print("saved the model")
"""


def start(folder, *words, **environment):
    (folder / "train.py").write_text(SCRIPT)
    return subprocess.Popen(
        [*MEASURE, "--json", "--out", "run", *words],
        cwd=folder,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, folder):
    """The exit status, the result, and all that was printed beside it."""
    printed, shown = process.communicate()
    run = json.loads(printed)
    assert run == json.loads((folder / "run/run.json").read_text())
    assert not [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(folder)]
    return process.returncode, run["results"][0], shown


def measure(folder, *words, **environment):
    return finish(start(folder, *words, **environment), folder)


def invoke(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def test_a_shell_script_is_measured_ended_cleanly_and_saved_as_an_ordinary_run(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("import sys; sys.customized = 'its own site'")
    (tmp_path / "job.sh").write_text(
        f"trap 'echo trap ran' EXIT\n{sys.executable} train.py \"$@\"\necho uploaded the model\n"
    )
    words = ("--", "bash", "job.sh", "goes-on", "--api-key", "hunter2")
    status, result, shown = measure(tmp_path, *BRIEFLY, *words, PYTHONPATH=str(tmp_path / "site"))
    assert status == 0, shown
    assert "finally ran in its own site\natexit ran\ntrap ran\n" in shown
    assert not any(text in shown for text in ("the model", "Traceback", "hunter2"))
    assert all(window["items"] == 8 * window["steps"] for window in result["windows"])
    assert (result["name"], result["unit"], result["device"]) == ("job", "samples", "cpu")
    assert result["software"]["threads"] == 1
    assert result["software"]["command"] == "bash job.sh goes-on --api-key '[masked]'"
    assert result["telemetry"]["hosts"]
    assert result["peak_memory"]["host_bytes"] > 1e8
    run = tmp_path / "run"
    for words in (("report", run), ("compare", run, run), ("history", "vm", "--results", run)):
        words = [result["node"] if word == "vm" else word for word in words]
        assert "job" in invoke(*words).output


@pytest.mark.parametrize(
    ("words", "cause", "told"),
    [
        (["python", "-c", "import sys; sys.exit(7)"], "crashed", "status 7 before its first step"),
        (["sh", "-c", "python -c 'import nothing'; true"], "missing_dependency", "'nothing'"),
        (["sh", "-c", "PYTHONPATH=. python -c pass"], "unsupported", "No Python process loaded"),
        (["--timeout", "0.3", "sh", "-c", "sleep 600 & sleep 600"], "timeout", "Raise --timeout"),
    ],
)
def test_a_command_that_takes_no_step_fails_and_says_why(tmp_path, words, cause, told):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    status, result, _ = measure(tmp_path, *words, PATH=path)
    assert (status, result["failure"]["cause"]) == (1, cause)
    assert told in result["failure"]["message"]
    assert "rate" not in result


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ([], "Name the command"),
        (["train.py"], "Write: python train.py"),
        (["python train.py --lr 1"], "no quotes"),
        ([sys.executable, "-uI", "train.py"], "Leave -I out"),
        (["--items-per-step", "nan", "true"], "above 0"),
        (["--duration", "5", "--max-duration", "9", "true"], "Leave them out"),
    ],
)
def test_a_bad_command_line_is_refused_before_anything_is_made(tmp_path, words, told):
    with pytest.raises(UsageError, match=told):
        invoke("measure", "--out", tmp_path / "run", *words)
    assert not list(tmp_path.iterdir())


@pytest.mark.e2e
@pytest.mark.parametrize("style", ["compiled", "trainer", "lightning", "accelerate", "torchrun"])
def test_the_rate_agrees_with_the_scripts_own_log(tmp_path, style):
    found = trial(style, tmp_path, "--duration", "1.5", "--warmup", "0")
    result = found.result
    assert sum(window.items for window in result.windows if not window.warmup) == found.samples
    # The log is written a moment after each step, and a busy machine can stretch any moment.
    slack = max(0.01 * found.seconds, result.step_time.p99)
    assert result.times.measured == pytest.approx(found.seconds, abs=slack)
    ranks = 2 if "--standalone" in LAUNCHERS[style] else 1
    assert len(result.devices) == ranks
    assert found.steps == [sum(window.steps for window in result.windows)] * ranks
    assert not any(text in found.output for text in ("Traceback", "The loop has ended"))


@pytest.mark.e2e
def test_a_script_that_ends_first_still_has_a_rate(tmp_path):
    words = ("--items-per-step", "100", "--unit", "tokens", sys.executable, "train.py", "ends")
    status, result, shown = measure(tmp_path, *words)
    assert (status, result["unit"]) == (0, "tokens")
    assert sum(window["items"] for window in result["windows"]) == 2100
    assert "saved the model" in shown
    assert "ended by itself after 21 steps" in result["warnings"][-1]


@pytest.mark.e2e
def test_a_script_that_fails_has_no_rate_even_if_a_pipe_hides_its_status(tmp_path):
    status, result, shown = measure(tmp_path, "sh", "-c", f"{sys.executable} train.py fails | cat")
    assert (status, result["failure"]["cause"]) == (1, "crashed")
    assert "after 21 steps. ValueError: no more with password=[masked]" in str(result["failure"])
    assert "Traceback" in shown
    assert "rate" not in result


@pytest.mark.e2e
def test_ctrl_c_ends_the_script_cleanly_and_keeps_its_windows(tmp_path):
    process = start(tmp_path, "--duration", "1h", sys.executable, "train.py", "goes-on")
    while not (tmp_path / "stepping").exists() and process.poll() is None:
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)
    status, result, shown = finish(process, tmp_path)
    assert (status, result["state"]) == (3, "STATE_CANCELLED")
    assert result["windows"]
    assert "atexit ran" in shown
    assert not any(text in shown for text in ("saved the model", "Traceback"))
