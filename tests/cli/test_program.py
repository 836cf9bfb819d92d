"""What holds for every command: its help, its output, and how it ends."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from tests.processes import TRAINRATE, TROUBLED, is_alive, noted_processes, trainrate
from trainrate.v1.event_pb2 import Progress
from trainrate.v1.result_pb2 import Rate, Result, Run, State
from trainrate_services.cli.main import app
from trainrate_services.cli.options import PATH
from trainrate_services.cli.tables import print_run
from trainrate_services.cli.terminal import make_console, make_table


def commands(group=app, path=()):
    yield path, group
    for name, command in getattr(group, "commands", {}).items():
        yield from commands(command, (*path, name))


@contextmanager
def pipe_without_reader():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


def test_every_option_has_a_help_and_no_summary_is_cut_short():
    for path, command in commands():
        options = [param for param in command.params if isinstance(param, click.Option)]
        assert [option.name for option in options if not option.help] == [], path
        text = CliRunner().invoke(app, [*path, "--help"], terminal_width=78).output
        assert "..." not in text.partition("Commands:")[2], path


def test_a_table_has_no_padding_at_its_ends_and_no_terminal_codes(capsys):
    make_console().print(make_table(["name", "note"], [["a\x1b[2Jb", ""], ["c", "a long note"]]))
    assert capsys.readouterr().out == "name  note\na b\nc     a long note\n"


def test_a_printed_run_says_how_far_a_job_is_and_why_a_rate_has_no_interval(capsys):
    short = Result(state=State.STATE_SUCCEEDED, rate=Rate(value=5, stability="too_short"))
    print_run(Run(results=[short, Result(state=State.STATE_RUNNING)]), {1: Progress(ratio=0.25)})
    printed = capsys.readouterr().out
    assert "running, 25%" in printed and "lower --sample-duration" in printed


def test_a_path_may_start_at_a_home():
    assert PATH("~/results") == Path.home() / "results"
    with pytest.raises(click.BadParameter, match="unknown user"):
        PATH("~no-such-user/results")


def test_a_reader_that_leaves_is_no_failure_but_a_full_disk_is():
    def ending(stdout):
        done = subprocess.run(
            [*TRAINRATE, "list"], stdout=stdout, stderr=subprocess.PIPE, text=True
        )
        return done.returncode, done.stderr

    with pipe_without_reader() as pipe:
        assert ending(pipe) == (0, "")
    with Path("/dev/full").open("w") as full:
        assert ending(full) == (
            1,
            "Error: The output cannot be written: No space left on device.\n",
        )


def test_a_path_that_the_system_refuses_is_named(tmp_path):
    done = trainrate("list", "./" + "x" * 300, cwd=tmp_path)
    assert done.returncode == 2 and "x" * 300 in done.stderr and "Traceback" not in done.stderr


def test_ctrl_c_is_incomplete_and_not_a_regression(tmp_path):
    (tmp_path / "train.py").touch()
    (tmp_path / "spec.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    done = trainrate("list", tmp_path)
    assert (done.returncode, done.stderr.strip()) == (3, "Interrupted.")


def test_a_run_outlives_its_reader_and_still_hears_ctrl_c(tmp_path):
    """As in `trainrate run 2>&1 | tee log`, where Ctrl-C ends tee first."""
    arguments = [TROUBLED, "--device=cpu", "--duration=1h", "--out", tmp_path, "--notes", tmp_path]
    with pipe_without_reader() as pipe:
        process = subprocess.Popen([*TRAINRATE, "run", *arguments], stdout=pipe, stderr=pipe)
    (child,) = noted_processes(tmp_path)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 3 and not is_alive(child)
    assert json.loads((tmp_path / "run.json").read_text())["state"] == "STATE_CANCELLED"
