import os
import shlex
import subprocess

import pytest
from click.shell_completion import BashComplete

from tests.processes import ROOT, TRAINRATE
from trainrate_services.cli.main import app
from trainrate_services.workloads import workload_names


def offered(line):
    """For a Tab at the line's end. What the shell itself completes is given by its kind."""
    *words, typed = line.split(" ")
    items = BashComplete(app, {}, "trainrate", "").get_completions(words, typed)
    return [item.value if item.type == "plain" else f"<{item.type}>" for item in items]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("r", ["report", "run"]),
        ("run ", workload_names()),
        ("run vae wo", ["word_lm"]),
        ("run ./my", ["<dir>"]),
        ("list po", ["polynomial"]),
        ("run --suite a", ["acceptance", "all"]),
        ("run --suite ./a", ["<file>"]),
        ("run vae --preset ", ["standard", "tiny"]),
        ("run gpt --preset llama_8", ["llama_8b"]),
        ("run --placement p", ["per_node", "progression", "pairs"]),
        ("run --precision f", ["fp32", "fp16", "fp8", "fp8_emulated"]),
        ("run --device c", ["cuda", "cpu"]),
        ("run vae --ba", ["--baseline", "--batch-size"]),
        ("run vae --prec", ["--precision"]),
        ("run vae -- --ba", ["--batch-size"]),
        ("run convnet -- --model resnet1", ["resnet18", "resnet101", "resnet152"]),
        ("run vae --lr-schedule co", ["constant", "cosine"]),
        ("run vae --checkpoint ", ["<file>"]),
        ("run vae --batch-size ", []),
        ("run vea --hidden", []),
        ("compare a ", ["<file>"]),
        ("report a --html ", ["<file>"]),
        ("data fetch mn", ["mnist"]),
    ],
)
def test_what_tab_offers(line, expected):
    assert offered(line) == expected


def test_tab_never_runs_a_folders_code(tmp_path):
    (tmp_path / "train.py").touch()
    (tmp_path / "spec.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert offered(f"run {tmp_path} --ba") == ["--baseline"]
    assert not (tmp_path / "ran").exists()


def test_the_manuals_line_works_in_bash_and_loads_nothing_heavy(tmp_path):
    program = tmp_path / "trainrate"
    program.write_text(f'#!/bin/sh\nexec {shlex.join(TRAINRATE)} "$@"\n')
    program.chmod(0o755)
    manual = (ROOT / "docs/running.md").read_text().splitlines()
    (line,) = (line for line in manual if "bash_source" in line)
    tab = "COMP_WORDS=(trainrate run vae --hid); COMP_CWORD=3; _trainrate_completion trainrate"
    done = subprocess.run(
        ["bash", "-c", f'{line}\n{tab}; echo "${{COMPREPLY[@]}}"'],
        env=os.environ
        | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHONPROFILEIMPORTTIME": "1"},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "--hidden-size\n"
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"torch", "numpy", "grpc", "rich", "google.protobuf"}
