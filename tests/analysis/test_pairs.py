"""The verdict on interleaved pairs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import ab
from benchmarks.real_noise import Noise
from tests.analysis.fleets import failed, uncertain, words
from tests.analysis.pairs import judged, outcome, side, sides
from tests.support import samples_root
from trainrate.v1.result_pb2 import Run, State


def changed(results, change):
    run = Run(results=results)
    change(run)
    return run.results


def test_it_stops_as_soon_as_the_pairs_decide():
    def is_open(loss, pairs):
        return judged(*sides(gpt=[loss] * pairs, vae=[loss] * pairs)).is_open

    assert [is_open(0, pairs) for pairs in (1, 2)] == [True, False]
    assert [is_open(0.01, pairs) for pairs in (1, 2, 3)] == [True, True, False]


def test_a_drift_that_both_sides_share_cancels():
    drift = [0, 0.1, 0.3]
    found = judged(side(gpt=drift), side(gpt=[1 - (1 - x) * 0.98 for x in drift])).comparison
    assert found.outcome == "fail"
    assert found.overall.value == pytest.approx(0.98)


def test_scattered_pairs_decide_nothing():
    assert outcome(gpt=[0.05, -0.06, 0.04, -0.03]) == "inconclusive"
    assert outcome(gpt=[0.09, 0.01, 0.05]) == "inconclusive"
    assert outcome(0.1, gpt=[0.05, -0.06, 0.04, -0.03]) == "pass"


def test_same_needs_twice_the_limit_ruled_out():
    assert judged(*sides(gpt=[0.02, -0.02] * 2)).comparison.overall.verdict == "inconclusive"
    assert judged(*sides(gpt=[0.02, -0.02] * 2), 0.03).comparison.overall.verdict == "same"


def test_pairs_that_agree_outweigh_the_jobs_wide_intervals():
    def wide(pairs):
        both = sides(gpt=[0.01] * pairs)
        return judged(*(changed(s, lambda run: uncertain(run, 0.08)) for s in both)).comparison

    assert (wide(3).outcome, wide(4).outcome) == ("inconclusive", "fail")


def test_one_slow_workload_does_not_hide_behind_a_faster_one():
    assert outcome(gpt=[0.03] * 2, vae=[-0.2] * 2) == "inconclusive"
    assert outcome(gpt=[0.03] * 3, vae=[-0.2] * 3) == "fail"


def test_other_load_excuses_no_loss():
    base, new = sides(gpt=[0.2] * 3)
    for result in new:
        result.bottlenecks.add(kind="other_load", message="others used 2 cores")
    assert judged(base, new).comparison.outcome == "fail"


@pytest.mark.parametrize(
    ("broken", "cause", "expected"),
    [
        (["new"], "crashed", "fail"),
        (["new"], "out_of_memory", "fail"),
        (["new"], "terminated", "inconclusive"),
        (["base"], "crashed", "inconclusive"),
        (["base", "new"], "crashed", "inconclusive"),
    ],
)
def test_a_side_that_fails_is_never_a_pass(broken, cause, expected):
    runs = dict(zip(("base", "new"), sides(gpt=[0] * 3, vae=[0] * 3), strict=True))
    for name in broken:
        runs[name] = changed(runs[name], lambda run: failed(run, cause, name="vae"))
    found = judged(**runs)
    assert (found.comparison.outcome, found.is_open) == (expected, False)
    assert f"vae failed on the {broken[0]} side" in words(found.comparison.workloads[1].absences)


def test_half_a_pair_counts_for_nothing():
    base, new = sides(gpt=[0, 0.5])
    base[1].state = State.STATE_CANCELLED
    found = judged(base, new)
    assert (found.pairs, found.comparison.overall.value) == (1, 1)
    assert judged(base, []).comparison.outcome == "inconclusive"


def test_settings_may_differ_but_not_what_an_item_is():
    base, new = sides(gpt=[0] * 3)
    for result in new:
        result.params["precision"] = "fp32"
    found = judged(base, new).comparison
    assert (found.outcome, *map(str, found.workloads[0].differences)) == (
        "pass",
        "precision bf16 → fp32",
    )
    for result in new:
        result.unit = "steps"
    assert (judged(base, new).comparison.outcome, judged(base, new).is_open) == (
        "inconclusive",
        False,
    )
    assert judged(base, new, allow_different_work=True).comparison.outcome == "pass"


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.floats(-0.5, 0.5), min_size=1, max_size=8))
def test_a_verdict_agrees_with_its_interval(losses):
    found = judged(*sides(gpt=losses))
    overall, verdict = found.comparison.overall, found.comparison.outcome
    assert found.is_open == (verdict == "inconclusive")
    assert verdict != "pass" or overall.low > 0.99
    assert verdict != "fail" or overall.high < 1


def test_real_noise_meets_the_targets():
    samples_root()
    noise = Noise(np.random.default_rng(0))
    found = (ab.figures(noise, noise.job_effect, ab.SUITE, loss, 40) for loss in (0, ab.LOSS))
    assert not ab.missed(*found)
