"""What a fabric test's result means for each node, in every command."""

import pytest

from tests.analysis.fleets import (
    command,
    compared,
    diagnosed,
    failed,
    fleet,
    joined,
    measured,
    on_day,
    slowed,
)
from tests.fabric.findings import (
    HEALTHY,
    fabric_run,
    with_absent,
    with_slow_nic,
    with_slow_uplink,
    with_untested,
)
from trainrate.analysis.nodes import judge_nodes, node_verdicts
from trainrate.analysis.retests import to_retest
from trainrate.results.digest import digest_of
from trainrate.results.runs import fail
from trainrate.v1.result_pb2 import Failure, Run, State
from trainrate_services.cli.commands.run.verdicts import conclude
from trainrate_services.cli.remote import exit_status_of

CHECK = ("fail", "check_link")
RETEST = ("inconclusive", "retest")


def not_passed(verdicts):
    return {v.node: (v.verdict, v.action) for v in verdicts if v.verdict != "pass"}


def over_days(*runs):
    days = (on_day(day, run) for day, run in enumerate(runs, 1))
    return not_passed(node_verdicts(diagnosed(*days)))


def judged(run):
    run.verdicts.extend(judge_nodes(run))
    return run


def test_a_healthy_fabric_passes_by_itself(tmp_path):
    status, document = command(tmp_path, "diagnose", fabric_run(), "--json")
    assert (status, document["slow_links"], document["not_judged"]) == (0, [], [])
    assert document["summary"] == "no slow link among 12 NICs. Only the network was measured."
    assert "The fabric test cleared its 2 NICs." in document["verdicts"][0]["reasons"]
    assert command(tmp_path, "diagnose", fleet(), "--json")[1]["slow_links"] == []


def test_a_fabric_does_not_vouch_for_a_device_without_peers():
    run = joined(fabric_run("ab"), fleet("a", 1, ["gpt"]))
    assert not_passed(judge_nodes(run)) == {"a": RETEST}


def test_each_part_is_named_and_fails_only_its_own_nodes(tmp_path):
    run = with_slow_uplink(
        with_slow_nic(with_slow_nic(fabric_run(), "a", "ib1"), "c", "", 1), "leaf3"
    )
    status, document = command(tmp_path, "diagnose", run, "--json")
    parts = [
        [e[key] for key in ("node", "interface", "switch", "slowdown")]
        for e in document["slow_links"]
    ]
    assert parts == [["c", "", "", 1], ["", "", "leaf3", 0.2], ["a", "ib1", "", 0.1]]
    assert document["slow_links"][1]["nodes"] == ["e", "f"]
    assert (status, document["doubts"]) == (1, [])
    assert not_passed(judge_nodes(run)) == dict.fromkeys("acef", CHECK)
    assert to_retest(run) == []
    text = command(tmp_path, "diagnose", run)[1]
    assert "Slow links" in text and "a ib1 is 10% slower" in text and "FAIL: 3 slow links." in text


def test_parts_that_cannot_be_told_apart_both_fail(tmp_path):
    run = with_slow_nic(fabric_run("ab"), "a", "ib0", alternatives=["b ib0"])
    document = command(
        tmp_path, "diagnose", with_slow_nic(run, "b", "ib0", 0.1, ["a ib0"]), "--json"
    )[1]
    assert [link["alternatives"] for link in document["slow_links"]] == [["b ib0"], ["a ib0"]]
    assert not_passed(judge_nodes(run)) == dict.fromkeys("ab", CHECK)


def test_what_was_not_tested_never_passes():
    run = with_untested(fabric_run(), "b")
    assert not_passed(judge_nodes(run)) == {"b": RETEST}
    assert exit_status_of(judged(run), has_baseline=False) == 3
    run.results[0].fabric.ClearField("untested")
    assert not_passed(judge_nodes(run)) == {"b": RETEST}
    run.results[0].ClearField("fabric")
    assert not_passed(judge_nodes(run)) == dict.fromkeys("abcdef", RETEST)


@pytest.mark.parametrize(
    ("cause", "inconclusive"),
    [("crashed", False), ("node_lost", False), ("missing_dependency", False), ("timeout", True)],
)
def test_an_absent_node_is_judged_as_by_a_failed_job_of_its_own(cause, inconclusive):
    alone = failed(fleet("b", 1, ["gpt"]), cause)
    alone.results[0].failure.inconclusive = inconclusive
    run = with_absent(fabric_run(), "b", cause, inconclusive)
    assert not_passed(judge_nodes(run)) == not_passed(judge_nodes(alone)) != {}
    assert exit_status_of(judged(run), has_baseline=False) != 0


def test_a_test_that_failed_as_a_whole_blames_only_what_it_names():
    run = with_absent(fabric_run("abc"), "c", "crashed")
    fail(run.results[0], Failure(cause="lost", message="No pair connects.", inconclusive=True))
    assert not_passed(judge_nodes(run)) == {"a": RETEST, "b": RETEST, "c": ("fail", "retest")}


def test_a_job_over_a_slow_link_does_not_blame_its_other_nodes():
    pairs = Run(results=[measured("all_reduce", p, [0, 1]) for p in ("a,b", "c,d", "e,f")])
    base = joined(fabric_run(), fleet("abcdef", 2), pairs)
    run = joined(with_slow_nic(fabric_run(), "a", "ib0", 0.5), fleet("abcdef", 2, seed=1), pairs)
    slowed(run, 0.5, node="a,b")
    assert not_passed(judge_nodes(run)) == not_passed(judge_nodes(run, base)) == {"a": CHECK}
    assert "ran over a slow link of a" in diagnosed(run).not_judged[0].message


def test_a_path_that_other_jobs_suspect_is_listed_but_stays_a_doubt():
    pairs = Run(results=[measured("all_reduce", p, [0, 1]) for p in ("a,b", "c,d", "a,c", "b,d")])
    document = diagnosed(joined(fleet("abcd", 2), slowed(pairs, 0.5, node="a,b"))).document()
    (link,) = document["slow_links"]
    assert (link["nodes"], link["confirmed"], link["slowdown"]) == (["a", "b"], False, 0.5)
    assert (document["verdict"], document["doubts"]) == ("inconclusive", [link])


def test_a_later_test_clears_only_what_it_tested():
    def faulty():
        return with_slow_uplink(with_slow_nic(fabric_run(), "a", "ib1"), "leaf3")

    assert over_days(faulty(), fabric_run("fedcba")) == {}
    assert over_days(faulty(), fabric_run(per_leaf=0)) == {}
    assert over_days(fabric_run(), faulty()) == dict.fromkeys("aef", CHECK)
    assert over_days(faulty(), fabric_run("abcd")) == dict.fromkeys("ef", CHECK)
    assert over_days(faulty(), fabric_run("aef", per_leaf=0)) == dict.fromkeys("ef", CHECK)
    assert over_days(faulty(), fabric_run(rails=1)) == {"a": CHECK}
    assert over_days(faulty(), with_untested(fabric_run(), "a")) == {"a": CHECK}
    assert over_days(with_absent(fabric_run(), "b", "crashed"), fabric_run("abc")) == {}
    assert over_days(with_untested(fabric_run(), "b"), fabric_run("abc")) == {}


def test_a_fault_in_one_repeat_counts_once():
    slow = with_slow_nic(fabric_run(), "a", "ib1")
    assert len(diagnosed(joined(slow, fabric_run(), slow)).slow_links) == 1


def test_a_later_fabric_test_does_not_hide_the_gpus_that_it_left_idle():
    assert list(over_days(slowed(fleet("ab"), 0.2, node="a", index=5), fabric_run("ab"))) == ["a"]


def test_a_replaced_gpu_does_not_hide_the_links_of_other_nodes():
    later = fleet("b", 2)
    for device in (d for result in later.results for d in result.devices if d.name == "cuda:0"):
        device.uuid = "GPU-new"
    assert over_days(with_slow_nic(fabric_run(), "a", "ib1"), later) == {"a": CHECK}


def test_rates_compare_across_fleets_of_any_size():
    base = fabric_run()
    assert compared(base, fabric_run(seed=1, rate=0.995 * HEALTHY)).outcome == "pass"
    assert not_passed(judge_nodes(fabric_run("ghi", seed=1), base)) == {}
    slower = fabric_run("abcd", seed=1, rate=0.9 * HEALTHY)
    assert compared(base, slower).overall.value == pytest.approx(0.9)
    assert compared(base, slower).outcome == "fail"
    assert {v.verdict for v in judge_nodes(slower, base)} == {"fail"}


def test_compare_fails_a_link_that_was_not_slow_before():
    slow = with_slow_nic(fabric_run(), "a", "ib1")
    assert compared(fabric_run(), slow, None).outcome == "fail"
    assert compared(slow, fabric_run()).outcome == "pass"
    assert compared(slow, slow).outcome == "inconclusive"
    assert compared(fabric_run(), with_untested(fabric_run(), "a")).outcome == "inconclusive"
    assert compared(fabric_run(), with_absent(fabric_run(), "a", "crashed")).outcome == "fail"


def test_one_node_passes_against_a_baseline_that_had_a_fabric():
    base = joined(fabric_run("ab"), fleet("ab", 2))
    assert not_passed(judge_nodes(fleet("a", 2, seed=1), base)) == {}
    assert set(not_passed(judge_nodes(fleet("ab", 2, seed=1), base))) == {"a", "b"}


def test_a_digest_has_each_nodes_own_slowest_nic():
    run = with_absent(with_slow_nic(fabric_run(), "a", "ib1", 0.25), "b", "crashed")
    digest = digest_of(judged(run))
    a, b, c = digest.nodes[:3]
    assert (a.action, list(a.reasons)) == ("check_link", ["a ib1 is 25% slower. Check its cable."])
    assert a.outcomes[0].rates == pytest.approx([0.75 * HEALTHY])
    assert (b.outcomes[0].state, b.outcomes[0].cause) == (State.STATE_FAILED, "crashed")
    assert (c.succeeded, c.has_all_gpus, digest.works[0].world_size) == (1, False, 2)


def test_an_acceptance_test_ends_with_the_fabric(capsys):
    run = with_absent(with_slow_nic(fabric_run(), "a", "ib1", 0.25), "b", "crashed")
    run.suite.acceptance.SetInParent()
    assert conclude(judged(run), None, stderr=False) == 1
    text = " ".join(capsys.readouterr().out.split())
    assert "fabric: 10 NICs on 5 nodes, in 1 round" in text
    assert "ib1 4 cleared, 1 slow" in text and "288.0 Gbit/s 20.0 µs" in text
    assert "Slow links a ib1 is 25% slower" in text and "b: crashed. It went wrong." in text
    assert "No link is slow" not in text
