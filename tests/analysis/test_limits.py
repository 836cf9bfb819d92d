"""Each limit of the policy is held from both sides: doubling or halving it fails its check."""

from dataclasses import fields

import pytest

from tests.analysis.fabrics import FABRIC_CHECKS
from tests.analysis.fleets import (
    WORKLOADS,
    burnt_in,
    compared,
    diagnosed,
    falling,
    fleet,
    joined,
    on_day,
    pick,
    scale,
    slowed,
    uncertain,
)
from tests.analysis.pairs import PAIRED_CHECKS
from tests.analysis.test_peer_copies import copied, two_sockets
from tests.monitoring.test_alerts import LIMITS_OF_ALERTS
from trainrate.analysis.compare import compare
from trainrate.analysis.comparison import Rules
from trainrate.analysis.nodes import judge_nodes
from trainrate.analysis.policy import POLICY
from trainrate.results.source import RunFacts, Source

THREE = WORKLOADS[:3]


def exact(nodes="a", devices=8, workloads=THREE):
    return fleet(nodes, devices, workloads, noise=0)


def fails(run):
    return diagnosed(run).verdict == "fail"


def uneven(step, devices=8, nodes="a"):
    """Every other GPU is a step ahead, and the rest a step behind."""
    run = exact(nodes, devices)
    for result in run.results:
        scale(result, 1 + step * (-1) ** int(result.device[-1]))
    return run


def graded():
    """Eight GPUs, each 1.5% ahead of the one before."""
    run = exact()
    for result in run.results:
        scale(result, 1.015 ** int(result.device[-1]))
    return run


def regresses(base, new):
    return compared(base, new).outcome == "fail"


def with_less_memory(loss):
    run = exact()
    for result in pick(run, index=0):
        result.devices[0].memory_bytes *= 1 - loss
    return run


def lone_workloads(loss, count=1):
    return exact("a", 1, WORKLOADS[:count]), slowed(
        exact("a", 1, WORKLOADS[:count]), loss, name="gpt"
    )


def noisy_pair(margin, names, devices=1):
    base = exact("a", devices, WORKLOADS)
    return base, uncertain(slowed(exact("a", devices, WORKLOADS), 0.001), margin, name=list(names))


def fast_nodes(count):
    nodes = "abcdefghijklmnopqrst"
    return slowed(exact(nodes, 1), -0.2, node=list(nodes[:count]))


def in_large_fleet(loss):
    nodes = [f"n{number}" for number in range(64)]
    return slowed(uneven(0.01, 8, nodes), loss, node="n0", index=1)


def falls_in_burn_in(loss, at, seconds=600):
    run = burnt_in(exact("a", 1, ["gpt"]), lambda time: 1 - loss * (time > at), seconds)
    return bool(diagnosed(run).hardware_faults)


def runs_apart(hours):
    runs = [on_day(day, exact()) for day in (1, 1 + hours / 24)]
    facts = [RunFacts.of(run) for run in runs for _ in run.results]
    new = Source("new", joined(*runs), runs=dict(enumerate(facts)))
    return compare(Source("base", exact()), new, Rules())


#: For each limit: a question, an input for which the answer is no, and one for which it is yes.
CHECKS = {
    **FABRIC_CHECKS,
    **PAIRED_CHECKS,
    "loss": (lambda x: judge_nodes(slowed(exact(), x), exact())[0].verdict == "fail", 0.028, 0.032),
    "lag": (lambda x: fails(slowed(exact(), x, index=0)), 0.018, 0.022),
    "widest_lag": (lambda x: fails(slowed(graded(), x, index=4)), 0.075, 0.1),
    "workload_lag": (lambda x: fails(slowed(exact(), x, index=0, name="gpt")), 0.19, 0.21),
    "probe_lag": (
        lambda x: fails(slowed(exact("a", 8, WORKLOADS), x, index=0, name="matmul")),
        0.09,
        0.11,
    ),
    "fall": (lambda x: bool(diagnosed(falling(exact(), x)).doubts), 0.09, 0.11),
    "burn_in_fall": (lambda x: falls_in_burn_in(x, 300), 0.065, 0.075),
    "burn_in_start": (lambda x: falls_in_burn_in(0.08, x), 7, 10),
    "burn_in_end": (lambda x: falls_in_burn_in(0.2, 18_000 - x, 18_000), 360, 600),
    "missing_memory": (lambda x: fails(with_less_memory(x)), 0.0625, 0.125),
    "false_alarms": (lambda x: regresses(*lone_workloads(x, 8)), 0.0345, 0.0375),
    "largest_family": (lambda x: fails(in_large_fleet(x)), 0.0306, 0.0326),
    "chip_spread": (lambda x: fails(slowed(exact("a", 2), x, index=0)), 0.038, 0.044),
    "prior_weight": (lambda x: fails(slowed(exact("a", 2), x, index=0)), 0.038, 0.044),
    "tail_weight": (lambda x: regresses(*lone_workloads(x, 8)), 0.0345, 0.0375),
    "least_noise": (
        lambda x: regresses(*(uncertain(run, 1e-4) for run in lone_workloads(x, 8))),
        0.033,
        0.036,
    ),
    "run_noise": (lambda x: regresses(*lone_workloads(x, 8)), 0.0345, 0.0375),
    "stated_noise": (lambda x: bool(compared(*noisy_pair(x, ["vae"], 8)).not_judged), 0.25, 0.35),
    "fewest_for_scatter": (lambda x: not compared(*noisy_pair(0.12, ["vae"], x)).not_judged, 3, 4),
    "fewest_workloads": (lambda x: diagnosed(exact("a", 8, WORKLOADS[:x])).verdict == "pass", 2, 3),
    "ruled_out": (lambda x: bool(compared(*noisy_pair(x, ["vae"])).not_judged), 0.05, 0.07),
    "most_not_judged": (
        lambda x: compared(*noisy_pair(0.2, WORKLOADS[:x])).outcome != "pass",
        2,
        3,
    ),
    "pcie_lag": (lambda x: fails(copied(two_sockets, slow={(0, 1): x})), 0.33, 0.37),
    "fast_minority": (lambda x: diagnosed(fast_nodes(x)).verdict != "pass", 2, 3),
    "same_within": (
        lambda x: compared(*noisy_pair(x, ["gpt"])).workloads[0].verdict != "same",
        0.04,
        0.06,
    ),
    "repeats_within": (lambda x: runs_apart(x).workloads[0].noise == "floor", 5, 7),
}


def holds(name):
    question, no, yes = CHECKS[name]
    return (question(no), question(yes)) == (False, True)


def test_every_limit_has_a_check():
    assert {*CHECKS, *LIMITS_OF_ALERTS} == {field.name for field in fields(POLICY)}


@pytest.mark.parametrize("name", CHECKS)
def test_the_limit_lies_where_the_policy_says(name):
    assert holds(name)


@pytest.mark.parametrize("factor", [0.5, 2])
@pytest.mark.parametrize("name", CHECKS)
def test_a_changed_limit_fails_its_check(monkeypatch, name, factor):
    monkeypatch.setattr(POLICY, name, getattr(POLICY, name) * factor)
    assert not holds(name)
