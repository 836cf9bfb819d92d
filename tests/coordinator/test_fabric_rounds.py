"""The fabric test's search and conclusion, on simulated networks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import fabric_simulation
from benchmarks.simulated_fabric import LATENCY, RATE, Network, Noise, share_fairly
from trainrate.v1.fabric_pb2 import Fabric
from trainrate_services.coordinator.fabric.conclusion import conclude
from trainrate_services.coordinator.fabric.rounds import MOST_ROUNDS, next_round

TCP = Noise(errors=0.005, sustained=0.96, unfairness=0.15)
both_ways = pytest.mark.parametrize("topology", [True, False])
quick = settings(max_examples=40, derandomize=True, deadline=None)


def nic(node, rail):
    return f"n{node}", f"rail{rail}", ""


def uplink(leaf):
    return "", "", f"leaf{leaf}"


def assert_names(network, topology, parts):
    """Exactly these, beyond doubt."""
    fabric = network.test(topology=topology)
    assert network.name_parts(fabric) == parts
    assert not any(link.alternatives for link in fabric.slow_links)
    assert not fabric.untested
    return fabric


def finish(network, fabric):
    while planned := next_round(fabric):
        fabric.rounds.append(network.measure(planned))
    conclude(fabric)
    return fabric


@st.composite
def networks(draw, fewest_nodes=2, fewest_per_leaf=1):
    nodes, rails = draw(st.integers(fewest_nodes, 9)), draw(st.integers(1, 4))
    per_leaf, seed = draw(st.integers(fewest_per_leaf, nodes)), draw(st.integers(0, 999))
    return Network(nodes, rails, per_leaf, seed=seed, noise=TCP)


def test_the_model_shares_an_uplink_max_min_fairly():
    demands, leaves = np.array([1, 1, 0.1, 1]), np.array([[0, 1], [0, 2], [0, 2], [1, 2]])
    rates = share_fairly(demands, leaves, np.array([0.9, 1.2, 9]), np.ones(4))
    assert rates == pytest.approx([0.4, 0.4, 0.1, 0.8])


@quick
@given(networks(), st.booleans())
def test_a_healthy_network_is_cleared(network, topology):
    fabric = assert_names(network, topology, set())
    assert {each.status for each in fabric.nics} == {"cleared"}
    assert fabric.bandwidth == pytest.approx(RATE, rel=0.03)
    assert {each.latency for each in fabric.nics} == {LATENCY}


@quick
@given(networks(4, 2), st.booleans(), st.sampled_from([0.1, 0.5, 0.9, 1]), st.integers(0, 1))
def test_a_slow_nic_is_named(network, topology, slowdown, node):
    network.nics[node, 0] = 1 - slowdown
    fabric = assert_names(network, topology, {nic(node, 0)})
    assert fabric.slow_links[0].slowdown == pytest.approx(slowdown, abs=0.03)
    (status,) = {each.status for each in fabric.nics} - {"cleared"}
    assert status == ("cut" if slowdown == 1 else "slow")


@quick
@given(networks(), st.booleans(), st.data())
def test_any_network_gets_valid_rounds_that_follow_from_the_last(network, topology, data):
    for rates in (network.nics.ravel(), network.uplinks):
        for index in data.draw(st.sets(st.integers(0, len(rates) - 1), max_size=4)):
            rates[index] *= data.draw(st.sampled_from([0, 0.5, 0.9]))
    fabric = network.test(topology=topology)
    assert len(fabric.rounds) <= MOST_ROUNDS
    for each in fabric.rounds:
        ends = [end for pair in each.pairs for end in (pair.first, pair.second)]
        assert len(set(ends)) == len(ends) > 0
        assert all(fabric.nics[p.first].rail == fabric.nics[p.second].rail for p in each.pairs)

    again = next_round(Fabric(nics=fabric.nics, rounds=fabric.rounds[:-1]))
    planned = [[(p.first, p.second) for p in each.pairs] for each in (again, fabric.rounds[-1])]
    assert planned[0] == planned[1]
    concluded = fabric.SerializeToString()
    conclude(fabric)
    assert fabric.SerializeToString() == concluded
    doubted = {node for each in [*fabric.slow_links, *fabric.untested] for node in each.nodes}
    assert {f"n{node}" for node in np.nonzero(network.nics == 0)[0]} <= doubted


@both_ways
@pytest.mark.parametrize("slowdown", [0.2, 0.5, 1])
def test_a_slow_uplink_is_named(topology, slowdown):
    network = Network(6, 2, 2, noise=TCP)
    network.uplinks[1] *= 1 - slowdown
    fabric = assert_names(network, topology, {uplink(1)})
    (link,) = fabric.slow_links
    assert (link.nodes, link.switch) == (["n2", "n3"], "leaf1" if topology else "")
    assert link.slowdown == pytest.approx(slowdown, abs=0.03)
    assert {each.status for each in fabric.nics} == {"cleared"}


@pytest.mark.parametrize("layout", [(6, 1, 2), (7, 2, 3), (9, 1, 3), (8, 4, 2), (5, 2, 1)])
def test_a_slow_uplink_is_named_in_other_layouts(layout):
    network = Network(*layout, noise=TCP)
    network.uplinks[0] *= 0.8
    assert_names(network, True, {uplink(0)})


def test_two_slow_uplinks_do_not_hide_behind_the_third():
    network = Network(6, 2, 2)
    network.uplinks[:2] *= 0.8
    assert_names(network, True, {uplink(0), uplink(1)})


def test_several_faults_at_once():
    network = Network(8, 2, 2, noise=TCP)
    network.nics[0] = network.nics[2:4, 1] = network.nics[6, 0] = 0.9
    network.uplinks[3] *= 0.8
    assert_names(network, True, {("n0", "", ""), nic(2, 1), nic(3, 1), nic(6, 0), uplink(3)})


def test_a_slow_nic_in_every_leaf_is_not_taken_for_a_slower_rail():
    network = Network(6, 2, 2)
    network.nics[::2, 0] = 0.5
    assert_names(network, True, {nic(0, 0), nic(2, 0), nic(4, 0)})


def test_rails_may_go_to_leaves_of_their_own():
    network = Network(12, 2, 4, rail_optimized=True)
    network.uplinks[3] *= 0.8
    assert_names(network, True, {uplink(3)})


@both_ways
@pytest.mark.parametrize("capacity", [0.5, 10])
def test_uplinks_that_are_alike_pass_whatever_they_carry(topology, capacity):
    network = Network(12, 2, 4, noise=TCP)
    network.uplinks *= capacity
    assert_names(network, topology, set())


def test_two_leaves_are_both_named():
    network = Network(4, 2, 2)
    network.uplinks[0] *= 0.8
    links = network.test(topology=True).slow_links
    assert [(link.switch, link.alternatives) for link in links] == [
        ("leaf0", ["the uplink of leaf1"]),
        ("leaf1", ["the uplink of leaf0"]),
    ]
    assert "cannot tell them apart" in links[0].message


@both_ways
@pytest.mark.parametrize("rate", [0.9, 0])
def test_two_nodes_are_both_named(topology, rate):
    network = Network(2, 2, 2)
    network.nics[0, 1] = rate
    links = network.test(topology=topology).slow_links
    assert [(link.node, link.interface, link.alternatives) for link in links] == [
        ("n0", "rail1", ["rail1 of n1"]),
        ("n1", "rail1", ["rail1 of n0"]),
    ]


def test_the_only_nic_of_a_leaf_is_named_with_its_uplink():
    network = Network(4, 1, 1)
    network.nics[2] = 0.8
    fabric = network.test(topology=True)
    assert network.name_parts(fabric) == {nic(2, 0), uplink(2)}
    assert all(link.alternatives for link in fabric.slow_links)


@both_ways
def test_rails_of_different_speeds_are_each_held_to_their_own(topology):
    network = Network(6, 2, 2)
    network.nics[:, 1] = 0.25
    assert_names(network, topology, set())
    network.nics[3, 1] *= 0.9
    assert_names(network, topology, {nic(3, 1)})


@both_ways
@pytest.mark.parametrize(("rate", "words"), [(0.9, "slower than on another"), (0, "timed out")])
def test_a_rail_that_is_slow_or_dead_everywhere_blames_nobody(topology, rate, words):
    network = Network(6, 2, 2)
    network.nics[:, 1] = rate
    fabric = network.test(topology=topology)
    (untested,) = fabric.untested
    assert not fabric.slow_links
    assert len(untested.nodes) == 6
    assert "rail1" in untested.message
    assert words in untested.message


@both_ways
def test_it_ends_soon_if_nothing_connects(topology):
    network = Network(32, 2, 8)
    network.nics[:] = 0
    fabric = network.test(topology=topology)
    assert len(fabric.rounds) == 3
    assert not fabric.slow_links
    assert [len(each.nodes) for each in fabric.untested] == [32, 32]


def test_leaves_that_are_not_joined_do_not_pass():
    network = Network(6, 2, 2)
    network.uplinks[:] = 0
    fabric = network.test(topology=True)
    assert not fabric.slow_links
    assert [len(each.nodes) for each in fabric.untested] == [6]


@both_ways
def test_a_rail_that_one_node_has_is_left_out(topology):
    network = Network(4, 2, 4)
    fabric = network.describe(topology=topology)
    for index in (1, 3, 5, 7):
        fabric.nics[index].rail = 1 + index
    finish(network, fabric)
    assert [each.status for each in fabric.nics] == ["cleared", "untested"] * 4
    assert not fabric.slow_links
    assert not fabric.untested


@both_ways
@pytest.mark.parametrize("after", [0, 1, 2, 4])
def test_a_lost_node_is_left_out_and_harms_no_other(topology, after):
    network = Network(6, 2, 2)
    network.nics[5, 1] = 0.9
    fabric = network.describe(topology=topology)
    for _ in range(after):
        fabric.rounds.append(network.measure(next_round(fabric)))
    network.nics[0] = 0
    fabric.rounds.append(network.measure(next_round(fabric)))
    fabric.absent.add(node="n0")
    finish(network, fabric)
    assert all(min(p.first, p.second) > 1 for r in fabric.rounds[after + 1 :] for p in r.pairs)
    assert network.name_parts(fabric) == {nic(5, 1)}
    assert not fabric.untested


def test_a_node_whose_only_partner_is_lost_does_not_pass():
    network = Network(2, 1, 2)
    fabric = network.describe(topology=False)
    fabric.absent.add(node="n0")
    assert [each.nodes for each in finish(network, fabric).untested] == [["n1"]]


def test_a_suspect_that_the_rounds_ran_out_on_is_untested():
    network = Network(6, 1, 6)
    network.nics[4] = 0.9
    fabric = network.test(topology=True)
    del fabric.rounds[-1]
    conclude(fabric)
    assert not fabric.slow_links
    assert [each.nodes for each in fabric.untested] == [["n4"]]


def test_one_result_that_is_too_good_blames_nobody():
    network = Network(6, 1, 6)
    fabric = network.describe(topology=True)
    fabric.rounds.append(network.measure(next_round(fabric)))
    fabric.rounds[0].pairs[0].bandwidth *= 1.3
    assert {each.status for each in finish(network, fabric).nics} == {"cleared"}


@pytest.mark.parametrize("seed", range(5))
def test_noise_widens_the_limit_but_hides_no_dead_slow_link(seed):
    network = Network(4, 2, 4, seed=seed, noise=Noise(deviation=0.15))
    assert assert_names(network, False, set()).tolerance > 0.1
    network.nics[1, 0] = 0.1
    assert_names(network, False, {nic(1, 0)})


@pytest.mark.parametrize("case", [c for c in fabric_simulation.TARGETED if c.nodes == 64])
def test_64_nodes_meet_the_targets(case):
    tally = fabric_simulation.simulate(case, range(2))
    assert tally.faults > 50
    assert fabric_simulation.meets_target(case, 2, tally)
    assert not tally.runs_that_blame
