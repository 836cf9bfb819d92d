"""`trainrate run --profile`, on a workload folder with things planted in it."""

import json
from pathlib import Path

import pytest

from tests.processes import ROOT, trainrate, two_cores
from tests.profiling.support import line_of
from trainrate.results.runs import read_run
from trainrate.results.work import WorkKey

PLANTED = ROOT / "tests/folders/planted"
BRIEF = {"max_count": 160}


def run(folder, entries, *arguments, status=0):
    """The output, and each entry's result."""
    workloads = [{"workload": str(PLANTED), "name": name, **own} for name, own in entries.items()]
    (folder / "suite.yaml").write_text(json.dumps({"options": BRIEF, "workloads": workloads}))
    done = trainrate("run", f"--suite={folder}/suite.yaml", f"--out={folder}/out", *arguments)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout, {
        result.name: result for result in read_run(folder / "out/run.json").results
    }


def planted(plant, **entry):
    return {"params": {"plant": plant}, **entry}


def test_each_plant_is_named_and_a_profile_that_fails_keeps_the_rate(tmp_path):
    entries = {"all": planted("loader item operator"), "raise": planted("raise")}
    text, results = run(tmp_path, entries, "--device=cpu", "--profile")
    result, source = results["all"], PLANTED / "train.py"
    profile = result.profile

    assert {advice.cause for advice in profile.advice} == {"data", "operator"}
    assert profile.operators[0].name == "Slow"
    assert f"at train.py:{line_of(source, 'Slow.apply')}. Replace it" in text
    (sync,) = profile.host_syncs
    assert (sync.source.file, sync.source.line) == (str(source), line_of(source, ".item()"))
    assert "would sync on a GPU" in text and "loss.item()" in text
    assert sum(time for _, time in profile.phases.ListFields()) == profile.step_seconds
    (trace,) = map(Path, result.files)
    assert trace.is_relative_to(tmp_path / "out") and trace.stat().st_size
    assert sum(window.items for window in result.windows) == BRIEF["max_count"]

    failed = results["raise"]
    assert failed.rate.value and not failed.HasField("profile") and not failed.files
    assert any("no profile" in text and "RuntimeError: planted" in text for text in failed.warnings)


@pytest.mark.e2e
def test_a_healthy_model_has_no_finding_and_the_same_work_as_without_a_profile(tmp_path):
    healthy = {"workload": "vae", "params": {"batch_size": 2048}, "options": {"max_count": 30_000}}
    entries = {
        "plain": healthy,
        "profiled": healthy | {"options": healthy["options"] | {"profile": True}},
        "sleep": planted("sleep", options={"profile": True}),
        "probe": {"workload": "matmul", "options": {"profile": True}},
    }
    _, results = run(tmp_path, entries, "--device=cpu")
    plain, profiled = results["plain"], results["profiled"]
    assert [advice.cause for advice in profiled.profile.advice] == ["none"]
    assert not profiled.profile.host_syncs and not plain.HasField("profile")
    assert WorkKey.of(profiled)._replace(name="plain") == WorkKey.of(plain)
    assert profiled.metrics == plain.metrics

    line = line_of(PLANTED / "train.py", "as an environment's")
    assert f"mostly at train.py:{line}." in results["sleep"].profile.advice[0].message
    probe = results["probe"].profile
    assert probe.operators and not probe.advice


@pytest.mark.e2e
@two_cores
def test_rank_0_is_profiled_and_only_a_wrong_result_costs_the_rate(tmp_path):
    together = {"placement": "together"}
    entries = {
        "ddp": {"params": {"accumulation_steps": 3}, **together},
        "fsdp": {"params": {"fsdp": True}, **together},
        "die": planted("die", **together),
        "wrong": planted("wrong", **together),
    }
    text, results = run(tmp_path, entries, "--device=cpu:0,cpu:1", "--profile", status=1)
    for result in (results["ddp"], results["fsdp"]):
        phases = result.profile.phases
        assert phases.communication and phases.backward and phases.optimizer
        assert len(result.files) == 1 and not result.profile.host_syncs
    assert results["ddp"].profile.steps % 3 == 0 and ", rank 0" in text
    assert results["die"].rate.value and "signal 6" in " ".join(results["die"].warnings)
    assert results["wrong"].failure.cause == "wrong_result"
