"""The buyer's questions: which machine is fastest, and does most for the money and the energy."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.analysis.fleets import command
from tests.fabric.findings import fabric_run, with_absent
from tests.report.support import group, machine, report, result, save
from trainrate.analysis.ranking import rank
from trainrate.analysis.report import make_report
from trainrate.analysis.score import Formula
from trainrate.errors import UsageError
from trainrate.results.runs import new_run
from trainrate.results.source import Source

approx = pytest.approx


@pytest.fixture
def bids(tmp_path):
    def ranked(*flags, prices=(), **machines):
        paths = [save(tmp_path / name, results) for name, results in machines.items()]
        return report(*paths, *(f"--price={price}" for price in prices), *flags)

    return ranked


def ranks(found):
    return [(each["source"], each["rank"]) for each in found["ranking"]]


def test_each_question_has_its_own_winner(bids):
    machines = {
        "single": machine("s", gpus=1, watts=200),
        "quad": machine("q", gpus=4, speed=0.85, watts=300),
        "octo": machine("o", gpus=8, speed=0.85, watts=300),
    }
    prices = (15000, 45000, 120000)
    found = bids("--json", prices=prices, **machines).json
    assert next(iter(found)) == "answers"
    assert {key: (a["best"], a["lead"]["ratio"]) for key, a in found["answers"].items()} == {
        "speed": ("octo", approx(2)),
        "money": ("quad", approx(3.4 / 3)),
        "energy": ("single", approx(1.5 / 0.85)),
    }
    assert ranks(found) == [("octo", 1), ("quad", 2), ("single", 3)]
    assert [each["price_per_point"] for each in found["ranking"]] == approx(
        [120000 / 6800, 45000 / 3400, 15]
    )
    for flags in ([], ["--markdown"]):
        done = bids(*flags, prices=prices, **machines)
        speed, money, energy = done.out.splitlines()[:3]
        assert "octo is 2.00 times as fast as quad" in speed and "beyond noise" in speed
        assert "quad has the lowest price" in money and "13.3% more" in money
        assert "single does 76.5% more" in energy
        assert done.status == 0


def test_a_lead_within_the_noise_between_runs_is_no_win(bids):
    """Although each job's own interval is far narrower than the lead."""
    machines = {"x": machine("x"), "y": machine("y", speed=1.015)}
    for each in (*machines["x"], *machines["y"]):
        each.rate.low, each.rate.high = each.rate.value * 0.9999, each.rate.value * 1.0001
    found = bids("--json", **machines).json
    speed = found["answers"]["speed"]
    assert (speed["verdict"], speed["best"]) == ("level", None)
    assert ranks(found) == [("y", 1), ("x", 1)]
    assert "within noise" in bids(**machines).out.splitlines()[0]


def test_the_intervals_are_those_of_compare(bids, tmp_path):
    found = bids("--json", x=machine("x"), y=machine("y", speed=1.1)).json
    compared = command(tmp_path, "compare", tmp_path / "x", tmp_path / "y", "--json")[1]
    own = [found["answers"]["speed"]["lead"], *found["ranking"][0]["ratios"].values()]
    for ratio, theirs in zip(own, [compared["overall"], *compared["workloads"]], strict=True):
        assert ratio == approx({key: theirs[key] for key in ratio})


def test_machines_whose_jobs_have_other_world_sizes_are_compared_whole(bids):
    found = bids("--json", x=[group("a", 4000, 4)], y=[group("a", 12000, 8, nodes=2)]).json
    assert found["answers"]["speed"]["lead"]["ratio"] == approx(1.5)
    assert "y (2)" in found["caveats"][0] and "for one" in found["caveats"][0]


def test_work_that_needs_more_devices_is_not_held_against_a_small_machine(bids):
    def steps(gpus, speed):
        return [group("a", n * speed, n, placement="progression") for n in range(1, gpus + 1)]

    found = bids("--json", small=steps(2, 300), large=steps(4, 100)).json
    assert found["answers"]["speed"]["best"] == "small"
    assert found["answers"]["speed"]["lead"]["ratio"] == approx(1.5)
    assert found["caveats"] == ["No result on small for a.3 and a.4 (needs more GPUs)."]


@pytest.mark.parametrize("instead", [[], [result("c", 0, node="y", cause="out_of_memory")]])
def test_a_machine_does_not_win_on_what_is_left_of_its_work(bids, instead):
    spared = [each for each in machine("y", speed=1.2, watts=100) if each.name != "c"]
    done = bids("--json", prices=(9, 9), x=machine("x", watts=100), y=spared + instead)
    for answer in done.json["answers"].values():
        assert (answer["verdict"], answer["best"]) == ("incomplete", None)
        assert "for c," in answer["text"] and "x is first" in answer["text"]
    assert ranks(done.json) == [("y", None), ("x", 1)]
    assert done.status == (1 if instead else 3)


def test_nor_by_running_other_settings_than_its_rivals(bids):
    odd = machine("z", speed=3)
    for each in odd[-4:]:
        each.params["batch_size"] = 1
    found = bids("--json", z=odd, x=machine("x", speed=1.1), y=machine("y", c=2)).json
    assert ranks(found) == [("z", None), ("y", 1), ("x", 2)]
    assert "no comparable result for c" in found["answers"]["speed"]["text"]


def test_runs_that_disagree_on_the_weights_say_so(bids):
    found = bids("--json", x=[result("a", 1)], y=[result("a", 2, weight=5)]).json
    assert "disagree on the weight of a" in found["caveats"][0]


def test_a_workload_without_a_weight_may_be_missing(bids, tmp_path):
    (weights := tmp_path / "weights.yaml").write_text("{a: 1, b: 1}")
    spared = [each for each in machine("y", speed=1.2) if each.name != "c"]
    found = bids("--json", "--weights", weights, x=machine("x"), y=spared).json
    assert found["answers"]["speed"]["best"] == "y"


def test_what_a_third_machine_lacks_helps_neither_of_two_others(bids):
    x, y = machine("x", speed=1.1), machine("y", c=2)
    z = [each for each in machine("z", speed=0.5) if each.name != "c"]
    speed = bids("--json", z=z, x=x, y=y).json["answers"]["speed"]
    assert (speed["best"], speed["lead"]["ratio"]) == ("y", approx(2 ** (1 / 3) / 1.1))
    # With only x complete, all are held to b alone. On b and c, y is ahead of x.
    y = [each for each in y if each.name != "a"]
    found = bids("--json", z=z, x=x, y=y).json
    assert found["answers"]["speed"]["best"] is None
    assert "y is ahead on all the work" in found["answers"]["speed"]["text"]
    assert [each["rank"] for each in found["ranking"]] == [None] * 3


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.lists(
        st.lists(st.sampled_from([0.5, 0.8, 1, 1.3, 3]), min_size=3, max_size=3),
        min_size=2,
        max_size=3,
    ),
    st.sets(st.sampled_from("abc"), min_size=1),
    st.booleans(),
)
def test_losing_results_never_makes_a_winner(speeds, lost, crashed):
    def best(machines):
        sources = [Source(str(n), new_run(results, [])) for n, results in enumerate(machines)]
        winner = rank([make_report(source, Formula()) for source in sources]).answers["speed"].best
        return winner and winner.source.label

    first, *others = (machine("n", gpus=1, a=a, b=b, c=c) for a, b, c in speeds)
    kept = [each for each in first if each.name not in lost]
    kept += [result(name, 0, node="n", cause="crashed") for name in lost if crashed or not kept]
    assert best([kept, *others]) != "0"


def test_a_run_on_some_gpus_is_not_priced_and_its_rival_wins_only_provisionally(bids):
    part = machine("y", gpus=2)
    part[0].health.add(node="y", gpus=[{"index": n} for n in range(8)])
    done = bids("--json", prices=(9, 1), x=machine("x"), y=part)
    speed, money, _ = done.json["answers"].values()
    assert (speed["verdict"], money["verdict"]) == ("provisional", "not_compared")
    assert "Only 2 of its 8 or more GPUs" in done.json["caveats"][0]
    assert (done.json["ranking"][1]["price_per_point"], done.status) == (None, 3)


def test_a_run_that_named_its_gpus_may_have_more(tmp_path):
    named = save(tmp_path / "y", machine("y", gpus=1), suite={"devices": ["cuda:0"]})
    found = report(save(tmp_path / "x", machine("x")), named, "--json").json
    assert found["answers"]["speed"]["verdict"] == "provisional"
    assert "The GPUs of y were picked by name" in found["caveats"][0]


def test_other_load_on_the_slower_machine_is_named(bids):
    busy = machine("y", speed=0.7)
    for each in busy:
        each.bottlenecks.add(kind="other_load", message="other programs use its cores")
    found = bids("--json", x=machine("x"), y=busy).json
    assert found["answers"]["speed"]["verdict"] == "provisional"
    assert "Other programs were running on y" in found["caveats"][0]


def test_a_missing_price_or_power_is_said_and_not_guessed(bids):
    machines = {"x": machine("x", watts=100), "y": machine("y"), "z": machine("z", watts=200)}
    _, money, energy = bids("--json", prices=("none", 2, 3), **machines).json["answers"].values()
    assert (money["order"], energy["order"]) == (["y", "z"], ["x", "z"])
    assert "No price was given for x." in money["text"]
    assert "No power was recorded for y." in energy["text"]


@pytest.mark.parametrize("price", ["45,000", "$9", "0", "inf", ""])
def test_a_price_that_is_no_plain_number_is_refused(bids, price):
    with pytest.raises(UsageError, match="such as 45000"):
        bids(prices=[price], x=machine("x"))


def test_the_weights_that_it_names_do_change_the_winner(bids, tmp_path):
    machines = {"x": machine("x", a=2, b=2), "y": machine("y", c=1.25)}
    speed = bids("--json", **machines).json["answers"]["speed"]
    factor = math.log(4) / math.log(1.25)
    assert speed["other_weights"] == {"winner": "y", "factor": approx(factor), "workloads": ["c"]}
    assert "y would overtake if c counted 6.3 times as much." in speed["text"]
    for weight, first in ((6.2, "x"), (6.3, "y")):
        (file := tmp_path / "weights.yaml").write_text(f"{{a: 1, b: 1, c: {weight}}}")
        assert bids("--json", "--weights", file, **machines).json["ranking"][0]["source"] == first


def test_a_machine_that_shares_no_work_does_not_keep_the_others_from_a_ranking(bids):
    other = [result("a", 10**6, batch_size=1)]
    done = bids("--json", odd=other, x=machine("x"), y=machine("y", speed=2))
    assert (done.json["reference"], done.status) == ("x", 3)
    assert ranks(done.json) == [("y", 1), ("x", 2), ("odd", None)]
    assert "odd could not be compared" in done.json["answers"]["speed"]["text"]
    assert "batch_size 32 → 1" in done.json["caveats"][0]


def test_fabric_tests_of_any_size_are_compared_by_their_bandwidth(bids):
    small, large = fabric_run("ab", rate=50e9), with_absent(fabric_run(rate=25e9), "c", "lost")
    machines = {"small": list(small.results), "large": list(large.results)}
    assert bids("--json", **machines).json["answers"]["speed"]["lead"]["ratio"] == approx(2)
    done = bids(**machines)
    assert "fabric failed on c: lost." in done.out and done.status == 3
