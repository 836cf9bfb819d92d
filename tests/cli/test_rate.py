"""What `trainrate run` says of a rate: its interval, its repeats, its cost and its verdict."""

import json
import re

from tests.processes import trainrate


def test_repeats_give_an_interval_across_processes_and_serve_as_a_baseline(tmp_path):
    arguments = ["polynomial", "--device", "cpu", "--max-count", 256 * 60]
    done = trainrate("run", *arguments, "--repeat", 2, "--out", tmp_path / "base")
    assert done.returncode == 0, done.stderr
    assert re.search(r"Across the repeats.*polynomial +\S+ cpu +2 .* ±", done.stdout, re.S)
    run = json.loads((tmp_path / "base/run.json").read_text())
    first, second = run["results"]
    (repeats,) = run["repeats"]
    for result in (first, second):
        assert repeats["rate"]["low"] < result["rate"]["value"] < repeats["rate"]["high"]
        assert 0 < result["step_time"]["p50"] <= result["step_time"]["p99"]
        assert result["peak_memory"]["host_bytes"] > 1e8
    assert first["proof"] == second["proof"] and first["proof"]["fingerprint"]
    counts = dict.fromkeys(("flops_per_item", "model_flops_per_item"), 2 * 2 * 5)
    assert first["efficiency"] == counts | {"peak_source": ""}

    for result in run["results"]:
        result["rate"] = {"value": 1e12, "low": 0.999e12, "high": 1.001e12}
    (tmp_path / "fast.json").write_text(json.dumps(run))
    baseline = ["--baseline", tmp_path / "fast.json"]
    done = trainrate("run", *arguments, *baseline, "--out", tmp_path / "new", "--json")
    (verdict,) = json.loads(done.stdout)["verdicts"]
    assert (done.returncode, verdict["verdict"]) == (1, "fail")
    assert "slower than in the baseline" in verdict["reasons"][0]


def test_a_dry_run_says_how_jobs_stop_and_adds_up_their_time_limits(tmp_path):
    arguments = ["vae", "ncf", "--device", "cpu", "--repeat", 2, "--timeout", 100]
    done = trainrate("run", *arguments, "--tolerance", "2%", "--dry-run", cwd=tmp_path)
    assert "at ±2%, after 5 to 60 s" in done.stdout
    assert "at most 244 s (4 min) a node" in done.stdout and "add up to 400 s" in done.stdout
