import csv
import io
import json
import math
import sys

import pytest

from tests.processes import serve, trainrate
from tests.report.support import (
    fleet,
    l40s,
    milabench_job,
    milarun_job,
    peer,
    report,
    result,
    save,
    write,
)
from trainrate.errors import UsageError
from trainrate.v1.result_pb2 import Result


def baseline(gpu):
    return peer(f"milarun-2020/baselines/standard-{gpu}.json")


@pytest.mark.parametrize(
    ("gpu", "flags", "score"),
    [
        ("v100", [], "1054.78"),
        ("rtx8000", [], "925.42"),
        ("v100", ["--penalize-variance"], "1026.56"),
        ("rtx8000", ["--penalize-variance"], "904.70"),
    ],
)
def test_the_published_scores_of_2020(gpu, flags, score):
    for weights in ([], ["--weights", peer("milarun-2020/weights/standard.json")]):
        done = report(baseline(gpu), *weights, *flags)
        assert f"\nScore: {score}\n" in done.out
        assert "measured by milarun's loops" in done.out
        assert done.status == 0


def test_the_published_score_of_the_l40s_run_is_partial():
    done = report(l40s(), "--formula", "milabench")
    assert "Partial score: 166.07 (incomplete" in done.out
    assert "Score:" not in done.out
    assert "33 of 142 jobs failed" in done.out
    assert done.status == 1


def test_the_score_is_a_weighted_geometric_mean(tmp_path):
    results = [result("a", 90), result("a", 110, gpu=1), result("b", 800, weight=2)]
    done = report(save(tmp_path, [*results, result("probe", 1e12, weight=0)]), "--json")
    assert done.json["score"] == pytest.approx(400)
    assert (done.json["complete"], done.json["coverage"], done.status) == (True, 1, 0)
    a = done.rows["a"]
    assert (a["rate"], a["low"], a["high"], a["spread"]) == pytest.approx((100, 99, 101, 0.2))
    penalized = report(tmp_path, "--penalize-variance", "--price", 1000, "--json").json
    assert penalized["score"] == pytest.approx((90 * 800**2) ** (1 / 3))
    assert penalized["price_per_point"] == pytest.approx(1000 / (2 * 90 * 800**2) ** (1 / 3))
    machine = report(tmp_path, "--formula", "milabench", "--json").json
    assert machine["score"] == pytest.approx((201 * 801**2) ** (1 / 3))


def test_raw_2020_results_score_in_their_own_units(tmp_path):
    jobs = {"1": milarun_job("atari", 10), "2": milarun_job("atari", 30, gpus="1")}
    jobs["3"] = milarun_job("atari", 0, gpus="2", error="KeyError: 1")
    done = report(write(tmp_path, jobs), "--json")
    assert done.json["score"] == pytest.approx(20 * 2 / 3)
    assert (done.rows["atari"]["rate"], done.rows["atari"]["n"]) == (20 * 128, 3)


def test_a_summary_with_failures(tmp_path):
    train = {"n": 6, "mean": 100, "std": 0}
    summary = {"standard.vae": {"n": 8, "failures": 2, "train": train, "pergpu": {"0": train}}}
    summary["standard.cart"] = {"n": 2, "failures": 0, "train": {"n": 2, "mean": math.nan}}
    done = report(write(tmp_path, {"s.json": json.dumps(summary)}), "--json")
    assert (done.json["score"], done.json["failure_rate"]) == pytest.approx((75, 0.4))
    assert done.status == 1


def test_milabench_trims_from_five_samples_up_and_counts_a_failed_jobs_rates(tmp_path):
    jobs = {
        "a.D0.data": milabench_job("a", [1, 10, 10, 10, 900]),
        "a.D1.data": milabench_job("a", [1, 10, 10, 19], gpu=1, code=1),
    }
    done = report(write(tmp_path, jobs), "--formula", "milabench", "--json")
    assert done.json["score"] == pytest.approx((10 + 10) / 2 + 1)


@pytest.mark.parametrize("cause", ["crashed", "timeout"])
def test_one_of_three_fails_and_the_score_is_partial(tmp_path, cause):
    save(tmp_path, [result("a", 10), result("b", 0, cause=cause), result("c", 40)])
    done = report(tmp_path, "--json")
    assert (done.json["score"], done.json["coverage"]) == pytest.approx((20, 2 / 3))
    assert (done.json["complete"], done.status) == (False, 1)
    assert (done.rows["b"]["rate"], done.rows["b"]["causes"]) == (None, {cause: 1})
    for text in (report(tmp_path).out, report(tmp_path, "--markdown").out):
        assert "Partial score: 20.00" in text
        assert "b broke" in text


def test_with_nothing_measured_there_is_no_score(tmp_path):
    save(tmp_path, [result("a", 0, cause="crashed")])
    assert report(tmp_path, "--json").json["score"] is None
    assert "No score" in report(tmp_path).out


def test_a_lost_job_counts_in_n(tmp_path):
    done = report(save(tmp_path, [result("a", 10), result("a", 0, gpu=1, cause="lost")]), "--json")
    assert (done.rows["a"]["n"], done.rows["a"]["failures"], done.json["score"]) == pytest.approx(
        (2, 1, 5)
    )
    assert done.status == 1


def test_a_cancelled_job_is_no_pass(tmp_path):
    done = report(save(tmp_path, [result("a", 10), Result(name="b", weight=1)]), "--json")
    assert (done.json["complete"], done.rows["b"]["causes"]) == (False, {"cancelled": 1})
    assert done.status == 3


@pytest.mark.parametrize("rate", [0, -1, math.nan, math.inf])
def test_a_success_without_a_usable_rate_is_no_pass(tmp_path, rate):
    file = save(tmp_path, [result("a", 10), result("b", 10)]) / "run.json"
    run = json.loads(file.read_text())
    run["results"][1]["rate"]["value"] = rate
    file.write_text(json.dumps(run))
    assert report(file).status == 1


@pytest.mark.parametrize(
    "text",
    [
        '{"standard.a": {"weight": 1}, "b": {"weight": 3}}',
        "a: 1\nb: 3\nc: {weight: 5, enabled: false}",
        "workloads: [a, {workload: x, name: b, weight: 3}]",
    ],
)
def test_a_weighted_workload_without_a_result_is_named(tmp_path, text):
    run = save(tmp_path / "run", [result("a", 10), result("unweighted", 99)])
    done = report(run, "--weights", write(tmp_path, {"w": text}) / "w", "--json")
    assert (done.json["score"], done.json["coverage"]) == pytest.approx((10, 0.25))
    assert (done.json["missing"], done.status) == (["b"], 3)


@pytest.mark.parametrize("text", ["", "[1]", "a: -1", "a: heavy", "a: 0", "a: .nan", "{a: ["])
def test_bad_weights_are_refused(tmp_path, text):
    run = save(tmp_path / "run", [result("a", 10)])
    with pytest.raises(UsageError, match=r"w\.yaml"):
        report(run, "--weights", write(tmp_path, {"w.yaml": text}) / "w.yaml")


def test_models_and_batch_sizes_are_not_averaged_together(tmp_path):
    results = [result("a", 10), result("a", 40, node="n2", model="GPU B")]
    results += [result("b", 10), result("b", 40, node="n2", batch_size=64)]
    rows = report(save(tmp_path, results), "--json").json["workloads"]
    assert [(row["variant"], row["rate"]) for row in rows] == [
        *(("GPU A", 10), ("GPU B", 40), ("batch_size 32", 10), ("batch_size 64", 40))
    ]


def test_a_slow_device_fails_a_complete_run(tmp_path):
    assert report(save(tmp_path / "healthy", fleet(nodes=1))).status == 0
    done = report(save(tmp_path / "slow", fleet(nodes=1, slow=(0, 5))))
    assert "node0 cuda:5" in done.out
    assert done.status == 1


def test_a_device_that_lacks_a_result_of_its_peers_is_no_pass(tmp_path):
    done = report(save(tmp_path, fleet(nodes=1)[1:]))
    assert "node0 cuda:0 has no result for convnet" in done.out
    assert done.status == 3


def test_what_the_run_found_is_shown(tmp_path):
    measured = result(
        "a",
        100,
        peak_memory={"device_bytes": 3 * 2**30},
        efficiency={"joules_per_item": 2.5},
        bottlenecks=[{"kind": "data_wait", "message": "waits for data 43% of the time"}],
    )
    drifting = result("b", 10)
    drifting.rate.CopyFrom(type(drifting.rate)(value=10, stability="drifting"))
    again = result("a", 102, repeat=1)
    verdicts = [{"node": "n1", "verdict": "fail", "reasons": ["It lags behind the baseline."]}]
    done = report(save(tmp_path, [measured, again, drifting], verdicts=verdicts))
    # Two repeats 2% apart give a far wider interval than either job's own 1%.
    for shown in ("±12.6%", "3.0", "2.5", "43% of the time", "drifting", "behind the baseline"):
        assert shown in done.out
    assert done.status == 1


def test_scaling_efficiency_for_each_step_of_a_progression():
    rows = report(baseline("v100"), "--json").rows
    assert rows["scaling.8"]["scaling_efficiency"] == pytest.approx(2854.314 / 3244.539)
    assert rows["scaling.8"]["rate"] == pytest.approx(8 * 2854.314)


def test_bids_are_ranked_on_the_work_that_they_share(tmp_path):
    cheap = save(tmp_path / "cheap", [result("a", 10), result("b", 999), result("c", 999)])
    dear = save(tmp_path / "dear", [result("a", 20), result("b", 1, batch_size=64)])
    done = report(cheap, dear, "--price", 100, "--price", 400, "--json")
    ranking = [(s["source"], s["score"], s["price_per_point"]) for s in done.json["ranking"]]
    assert ranking == [pytest.approx(("dear", 20, 20)), pytest.approx(("cheap", 10, 10))]
    assert done.json["left_out"] == {
        "b": "other work in dear: batch_size 32 → 64",
        "c": "not measured in dear",
    }
    assert (done.json["complete"], done.status) == (False, 3)


def test_the_2020_baselines_side_by_side():
    done = report(baseline("rtx8000"), baseline("v100"))
    assert "standard-v100 leads by 14.0% on the 25 workloads" in done.out
    assert done.status == 0


def test_another_tools_loops_are_not_ranked_against_ours(tmp_path):
    done = report(save(tmp_path, [result("vae", 10)]), baseline("v100"))
    assert "No ranking" in done.out
    assert done.status == 3


NAMES = ["<script>alert(1)</script>", "=1+1", "a|b [c](d) @team", "[bold]$x^$"]


def test_names_stay_text(tmp_path):
    save(tmp_path, [result(name, 10) for name in NAMES])
    table = csv.DictReader(io.StringIO(report(tmp_path, "--csv").out))
    assert [row["workload"] for row in table] == [NAMES[0], "'=1+1", *NAMES[2:]]
    markdown = report(tmp_path, "--markdown").out
    assert "| &lt;script>alert(1)&lt;/script> |" in markdown
    assert r"| a\|b \[c\](d) @<!-- -->team |" in markdown
    assert all(name in report(tmp_path).out for name in NAMES)


def test_files_are_written_beside_json(tmp_path):
    run = save(tmp_path / "run", [result("a", 10)])
    done = report(run, "--csv", tmp_path / "new/a.csv", "--markdown", tmp_path / "a.md", "--json")
    assert done.json["complete"]
    (row,) = csv.DictReader(io.StringIO((tmp_path / "new/a.csv").read_text()))
    assert (row["rate"], row["run_complete"]) == ("10.0", "True")
    assert "Score: 10.00" in (tmp_path / "a.md").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--price", 1, "--price", 2], "2 prices for 1 path"),
        (["--price", "nan"], "above 0"),
        (["--csv", "--json"], "both write standard output"),
        (["--csv", "run/run.json"], "would overwrite"),
        (["--csv", "run/run.json/a.csv"], "cannot be written"),
        (["elsewhere"], "does not exist"),
    ],
)
def test_bad_usage(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=message):
        report(save(tmp_path / "run", [result("a", 10)]), *flags)


def test_a_table_needs_no_heavy_library(tmp_path):
    run = save(tmp_path, [result("a", 10)])
    done = trainrate("report", run, env={"PYTHONPATH": ":".join(sys.path), "PYTHONVERBOSE": "1"})
    assert "Score: 10.00" in done.stdout
    assert "import 'rich'" in done.stderr
    for heavy in ("torch", "matplotlib", "jinja2", "scipy.stats", "grpc"):
        assert f"import '{heavy}'" not in done.stderr


@pytest.mark.e2e
def test_a_run_id_on_a_coordinator(tmp_path):
    with serve("coordinator", tmp_path) as server:
        *_, last = server.run(workloads=["calibrate"], options={"duration": 1})
        done = trainrate("report", last.finished.run_id, "--target", server.address, "--json")
        assert trainrate("report", "nothing", "--target", server.address).returncode == 2
    document = json.loads(done.stdout)
    assert document["score"] == pytest.approx(document["workloads"][0]["rate"])
    assert (document["complete"], done.returncode) == (True, 0)
