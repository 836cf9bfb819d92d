"""Made-up tables of `peer_copy` for real topologies, with faults planted in them."""

import itertools
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.analysis.fleets import diagnosed, fleet, joined, measured, retested, slowed
from trainrate.analysis.measurements import gather
from trainrate.analysis.nodes import judge_nodes
from trainrate.analysis.peer_copies import slow_peer_copies
from trainrate.analysis.retests import to_retest
from trainrate.results.place import Place, set_place
from trainrate.v1.result_pb2 import Run


def two_sockets(source, target):
    if source // 4 != target // 4:
        return 18 if source < target else 9, {"pcie": "SYS"}
    return (26, {"pcie": "PIX"}) if source // 2 == target // 2 else (21, {"pcie": "NODE"})


def with_nvlinks(count, gigabytes, source, target, **path):
    rate, pcie = two_sockets(source, target)
    return (gigabytes, pcie | path | {"nvlinks": count}) if count else (rate, pcie)


def nvswitch(source, target):
    return with_nvlinks(18, 375, source, target, nvswitch=True)


def bridges(source, target):
    return with_nvlinks(12 * (source // 2 == target // 2), 270, source, target)


def cube_mesh(source, target):
    count = {1: 1, 2: 1, 3: 2, 4: 2}.get(source ^ target, 0)
    return with_nvlinks(count, 24 * count, source, target)


def without_nvml(source, target):
    return bridges(source, target)[0], {}


TOPOLOGIES = [two_sockets, nvswitch, bridges, cube_mesh, without_nvml]


def copied(topology, nodes="a", gpus=8, slow=None, seed=0, noise=0.0):
    """`slow` gives the loss of some ordered pairs of the first node."""
    generator, run = random.Random(seed), Run(format_version=1)
    for node in nodes:
        result = measured("peer_copy", node, range(gpus))
        result.kind = "bandwidth_probe"
        for pair in itertools.permutations(range(gpus), 2):
            rate, path = topology(*pair)
            loss = (slow or {}).get(pair, 0) if node == nodes[0] else 0
            result.interconnect.peer_copies.add(
                source=pair[0],
                target=pair[1],
                bandwidth=rate * 1e9 * (1 - loss) * generator.uniform(1 - noise, 1 + noise),
                path=path | {"peer_access": True},
            )
        run.results.append(result)
    return run


def all_paths_of(*gpus, loss, count=8):
    pairs = itertools.permutations(range(count), 2)
    return {pair: loss for pair in pairs if set(pair) & set(gpus)}


def named(run):
    return [str(found.place) for found in slow_peer_copies(gather(run.results))]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.sampled_from(TOPOLOGIES),
    st.sampled_from(["a", "ab", "abcd"]),
    st.integers(2, 8),
    st.integers(),
)
def test_healthy_pairs_may_differ_by_their_topology(topology, nodes, gpus, seed):
    assert not named(copied(topology, nodes, gpus, seed=seed, noise=0.03))


@pytest.mark.parametrize("nodes", ["a", "ab", "abcd"])
@pytest.mark.parametrize(
    ("topology", "pair", "loss"),
    [
        *((nvswitch, (5, 2), 0.15), (bridges, (2, 3), 0.3), (cube_mesh, (0, 3), 0.5)),
        *((two_sockets, (0, 1), 0.5), (two_sockets, (6, 1), 0.5)),
    ],
)
def test_one_slow_direction_names_its_pair(topology, pair, loss, nodes):
    run = copied(topology, nodes, slow={pair: loss}, noise=0.01)
    assert named(run) == [f"a cuda:{min(pair)},cuda:{max(pair)}"]


@pytest.mark.parametrize(
    ("topology", "gpus", "slow"),
    [(nvswitch, 8, [5]), (nvswitch, 3, [1]), (nvswitch, 8, [2, 6]), (two_sockets, 8, [5])],
)
def test_a_gpu_whose_paths_are_slow_is_named_alone(topology, gpus, slow):
    run = copied(topology, gpus=gpus, slow=all_paths_of(*slow, loss=0.5, count=gpus))
    assert named(run) == [f"a cuda:{gpu}" for gpu in slow]


def test_a_gpu_that_has_lost_its_nvlinks_does_not_pass_as_a_kind_of_its_own():
    def topology(*pair):
        return two_sockets(*pair) if 6 in pair else nvswitch(*pair)

    assert named(copied(topology)) == ["a cuda:6"]


def test_a_lost_bridge_and_an_unknown_path_show_against_other_nodes():
    def topology(*pair):
        return two_sockets(*pair) if set(pair) == {0, 1} else bridges(*pair)

    assert named(joined(copied(topology), copied(bridges, "b"))) == ["a cuda:0,cuda:1"]
    assert named(copied(without_nvml, "ab", slow={(0, 1): 0.5})) == ["a cuda:0,cuda:1"]


def test_a_slot_that_is_narrow_in_every_node_is_no_fault_but_slow_nvlinks_are():
    slow = all_paths_of(7, loss=0.5)
    assert not named(joined(*(copied(two_sockets, node, slow=slow) for node in "abc")))
    assert len(named(joined(*(copied(nvswitch, node, slow=slow) for node in "abc")))) == 3


def test_nodes_that_are_built_otherwise_are_no_peers():
    assert not named(joined(copied(bridges), copied(lambda *_: (11, {"pcie": "PHB"}), "b")))


@pytest.mark.parametrize(("kind", "verdict"), [("cuda", "fail"), ("cpu", "pass")])
def test_neither_the_pairs_nor_the_rate_of_cpu_sets_are_judged(kind, verdict):
    def run(loss):
        copies = copied(without_nvml, "ab", gpus=2, slow={(0, 1): loss})
        for result in slowed(copies, loss, node="a").results:
            set_place(result, Place.on(result.node, f"{kind}:0", f"{kind}:1"))
        return joined(copies, fleet("ab", 2))

    for baseline in (None, run(0)):
        assert [node.verdict for node in judge_nodes(run(0.5), baseline)] == [verdict, "pass"]


def test_a_damaged_table_is_passed_over():
    run = copied(nvswitch)
    copies = run.results[0].interconnect.peer_copies
    copies[0].target, copies[1].bandwidth, copies[2].bandwidth = 99, float("nan"), float("inf")
    assert not named(run)


def test_the_node_fails_with_check_link_unless_a_retest_clears_the_pair():
    slow = copied(nvswitch, slow={(2, 5): 0.5})
    run = joined(slow, fleet())
    (verdict,) = judge_nodes(run)
    assert (verdict.verdict, verdict.action) == ("fail", "check_link")
    assert verdict.reasons[0] == (
        "The path between cuda:2 and cuda:5 on a is slow. From cuda:2 to cuda:5, over NV18, a copy "
        "reaches 187.5 GB/s, 50% below the node's other NVSwitch paths."
    )
    assert to_retest(run) == [0]
    assert diagnosed(retested(run, slow)).verdict == "fail"
    assert diagnosed(retested(run, copied(nvswitch))).verdict == "pass"
