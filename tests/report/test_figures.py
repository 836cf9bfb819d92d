"""Like over like: wholes and parts, different work, and readings of an idle GPU."""

import csv
import io
import json

import pytest

from tests.report.support import (
    group,
    l40s,
    machine,
    milabench_job,
    milarun_job,
    report,
    result,
    save,
    write,
)
from trainrate.results.sources import read_source
from trainrate.v1.result_pb2 import Result

approx = pytest.approx


@pytest.mark.parametrize("formula", ["trainrate", "milabench"])
@pytest.mark.parametrize(
    "results",
    [
        [result("a", 1000, gpu=gpu) for gpu in range(4)],
        [result("a", 1000, gpu=gpu, repeat=n) for gpu in range(4) for n in range(3)],
        [result("a", 1000, gpu=gpu, node=node) for gpu in range(4) for node in "xyz"],
        [result("a", 500 + 1000 * (gpu % 2), gpu=gpu, model=f"M{gpu % 2}") for gpu in range(4)],
        [group("a", 4000, 4)],
        [group("a", 8000, 4, nodes=2, placement="together")],
        [group("a", 1000 * size, size, placement="progression") for size in range(1, 5)],
    ],
    ids=["each", "repeats", "fleet", "two models", "one group", "across nodes", "progression"],
)
def test_a_price_is_held_against_one_whole_machine(tmp_path, results, formula):
    found = report(save(tmp_path, results), "--price", 8000, "--formula", formula, "--json").json
    assert (found["machine_score"], found["price_per_point"]) == approx((4000, 2), rel=1e-3)


def test_the_score_is_a_devices_however_many_share_a_job(tmp_path):
    for results in ([group("a", 4000, 4)], [group("a", 16000, 8, nodes=2)]):
        assert report(save(tmp_path, results), "--json").json["score"] == approx(1000)


def test_the_bandwidth_between_devices_is_not_divided_among_them(tmp_path):
    link = group("all_reduce", 400, 8, nodes=2, kind="bandwidth_probe")
    for formula in ("trainrate", "milabench"):
        found = report(save(tmp_path, [link]), "--formula", formula, "--json").json
        assert (found["score"], found["machine_score"]) == approx((400, 400), abs=1.01)


@pytest.mark.parametrize("other", [result("a", 0, gpu=1, cause="crashed"), None])
def test_a_device_without_a_rate_adds_nothing_to_its_machine(tmp_path, other):
    cancelled = Result(name="a", workload="a", node="n1", device="cuda:1", weight=1)
    run = save(tmp_path, [result("a", 1000), other or cancelled])
    assert report(run, "--json").json["machine_score"] == approx(1000)


@pytest.mark.parametrize(
    "results",
    [
        [result("a", 10, gpu=3)],
        [result("a", 10, health=[{"node": "n1", "gpus": [{"index": n} for n in range(4)]}])],
    ],
)
def test_a_whole_machines_price_is_not_divided_by_a_part(tmp_path, results):
    run = save(tmp_path, results)
    assert report(run, "--price", 100, "--json").json["price_per_point"] is None
    for flags in ([], ["--markdown"], ["--html", "-"]):
        assert "Only 1 of its 4 or more GPUs" in report(run, "--price", 100, *flags).out


def test_an_imported_run_on_some_of_its_gpus(tmp_path):
    run = write(tmp_path, {"a.D0.data": milabench_job("a", [5] * 9)})
    found = report(run, "--price", 100, "--json").json
    assert found["machine"] == {"nodes": 1, "devices": 1, "installed": 2}
    assert found["price_per_point"] is None


def test_milabench_scores_the_average_machine(tmp_path):
    for host, rate in (("x", 100), ("y", 300)):
        jobs = {f"a.D{gpu}.data": milabench_job("a", [rate] * 9, gpu=gpu) for gpu in (0, 1)}
        write(tmp_path / host, {k: v.replace('"host"', f'"{host}"') for k, v in jobs.items()})
    found = report(tmp_path, "--formula", "milabench", "--json").json
    assert (found["score"], found["workloads"][0]["points"]) == approx((401, 400))


def test_a_milabench_job_across_nodes_is_not_the_work_of_the_first(tmp_path):
    job = milabench_job("a", [800] * 9, device=None, devices=[0], num_machines=2)
    run = write(tmp_path, {"a.data": job})
    found = report(run, "--json").json
    assert (found["machine_score"], found["workloads"][0]["joules_per_item"]) == (approx(400), None)
    published = report(run, "--formula", "milabench", "--json").json
    assert (published["score"], published["machine_score"]) == approx((801, 401))


def test_each_world_size_has_its_row(tmp_path):
    results = [group("a", 1000 * size, size, node=node) for node, size in (("x", 8), ("y", 4))]
    results += [group("a", 6000, 4, nodes=2, node="z"), group("a", 0, 2, node="w", cause="crashed")]
    rows = csv.DictReader(io.StringIO(report(save(tmp_path, results), "--csv").out))
    assert [(row["variant"], row["rate"], row["failures"]) for row in rows] == [
        ("1 node, 8 devices", "8000.0", "0"),
        ("1 node, 4 devices", "4000.0", "0"),
        ("2 nodes, 8 devices", "6000.0", "0"),
        ("1 node, 2 devices", "", "1"),
    ]


def test_each_number_of_cores_has_its_row(tmp_path):
    results = [result("a", 10 * cores, node=f"n{cores}", device="cpu") for cores in (2, 4)]
    for each in results:
        each.devices[0].cores.extend(range(int(each.rate.value / 10)))
    rows = report(save(tmp_path, results), "--json").json["workloads"]
    assert [(row["variant"], row["rate"]) for row in rows] == [("2 cores", 20), ("4 cores", 40)]


def test_different_work_on_one_device_is_no_repeat(tmp_path):
    run = save(tmp_path, [result("a", 100), result("a", 200, batch_size=64)])
    rows = report(run, "--json").json["workloads"]
    assert [(row["low"], row["high"]) for row in rows] == [approx((99, 101)), approx((198, 202))]


def test_energy_for_each_item_is_all_the_energy_over_all_the_items(tmp_path):
    results = machine("n1", gpus=1, watts=300) + machine("n2", gpus=1, speed=0.5, watts=300)
    assert report(save(tmp_path, results), "--json").rows["a"]["joules_per_item"] == approx(0.4)


def imported(tmp_path, before, after=()):
    """A job whose GPU gave these readings of load, power and memory, around its rates."""

    def line(event, data):
        return json.dumps({"event": event, "data": data}) + "\n"

    def readings(values):
        found = ({"load": load, "power": watts, "memory": [mib, 80]} for load, watts, mib in values)
        return "".join(line("data", {"gpudata": {"0": reading}}) for reading in found)

    rates = line("data", {"task": "train", "rate": 100}) * 9
    text = line("config", {"name": "a", "device": 0}) + readings(before) + rates + readings(after)
    write(tmp_path, {"a.D0.data": text + line("end", {"return_code": 0})})
    row = report(tmp_path, "--json").rows["a"]
    return row["joules_per_item"], row["memory_bytes"]


IDLE, BUSY = [(0, 50, 70)] * 20, [(0.9, 300, 10)] * 5


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (IDLE + BUSY, []),
        (BUSY + IDLE, []),
        (BUSY + IDLE + BUSY, IDLE),
        ([(0.1, 80, 70), *BUSY, (0.1, 80, 70)], []),
        (BUSY, [(1, 400, 70)]),  # the evaluation after the last rate
        ([], IDLE + BUSY + IDLE),
    ],
)
def test_only_readings_of_the_training_give_energy_and_memory(tmp_path, before, after):
    assert imported(tmp_path, before, after) == approx((3, 10 * 2**20))


@pytest.mark.parametrize("load", [0, 0.02])
def test_a_gpu_that_was_only_read_while_idle_has_neither(tmp_path, load):
    assert imported(tmp_path, [(load, 50, 70)] * 9) == (None, None)


def test_nor_has_an_idle_gpu_of_2020(tmp_path):
    monitor = {"0": {"memory": {"max": 9}, "load": {"max": 0}}}
    run = write(tmp_path, {"a.json": milarun_job("vae", 10, gpu_monitor=monitor)})
    assert not read_source(run).run.results[0].HasField("peak_memory")


def test_the_l40s_run_names_the_formulas_version_and_has_no_energy_of_idle_gpus():
    found = report(l40s(), "--formula", "milabench", "--json")
    assert found.json["formula_version"].startswith("v1.1.0-19")
    # Its readings fall to 155 W once the rates are in; they lie around 260 W before.
    resnet = found.rows["resnet50"]
    assert 250 < resnet["joules_per_item"] * resnet["rate"] < 275
    assert found.rows["dqn"]["joules_per_item"] is None


@pytest.mark.parametrize("flags", [[], ["--markdown"], ["--html", "-"]])
def test_every_output_names_that_version(tmp_path, flags):
    text = report(save(tmp_path, [result("a", 10)]), "--formula", "milabench", *flags).out
    assert "milabench v1.1.0-19" in text and "no + 1" in text


def test_hfu_shows_only_where_it_is_not_mfu(tmp_path):
    plain = result("a", 10, efficiency={"mfu": 0.41, "hfu": 0.41, "peak_ratio": 0.41})
    assert "HFU" not in report(save(tmp_path, [plain])).out
    recomputing = result("b", 10, efficiency={"mfu": 0.33, "hfu": 0.44, "peak_ratio": 0.44})
    run = save(tmp_path, [plain, recomputing])
    titles, first, second = (line.split()[-3:-1] for line in report(run).out.splitlines()[2:5])
    assert (titles, first[1], second) == (["MFU", "HFU"], "41%", ["33%", "44%"])
    row = report(run, "--json").rows["b"]
    assert (row["mfu"], row["hfu"], row["peak_ratio"]) == (0.33, 0.44, 0.44)
