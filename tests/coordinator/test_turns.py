from hypothesis import given, settings
from hypothesis import strategies as st

from trainrate_services.coordinator.turns import Turn, Turns

teams = st.lists(st.sets(st.sampled_from("abcde"), min_size=1), min_size=1, max_size=12)


def queue(limit, *jobs, held=()):
    turns, working = Turns(limit), []
    joined = [Turn(nodes, working.append, held=nodes in held) for nodes in jobs]
    for turn in joined:
        turns.join(turn)
    turns.grant()
    return turns, joined, working


@settings(derandomize=True, deadline=None)
@given(teams, st.integers(0, 4), st.randoms())
def test_every_job_gets_its_nodes_to_itself_in_order_and_within_the_limit(jobs, limit, random):
    turns, remaining, working = queue(limit, *jobs)
    while remaining:
        assert working, "a deadlock"
        busy = [node for turn in working for node in turn.nodes]
        assert len(busy) == len(set(busy)) == turns.nodes_at_work
        assert not limit or len(busy) <= limit or len(working) == 1
        for turn in working:
            earlier = remaining[: remaining.index(turn)]
            assert all(turn.nodes.isdisjoint(other.nodes) for other in earlier)
        leaving = random.choice(remaining if random.random() < 0.2 else working)
        remaining.remove(leaving)
        if leaving in working:
            working.remove(leaving)
        turns.leave(leaving)
        turns.grant()
    assert not working and turns.nodes_at_work == 0


def test_the_limit_is_used_up_and_a_large_team_is_not_overtaken():
    turns, (a, b, team, f), working = queue(2, "a", "b", "cde", "f")
    assert working == [a, b]
    for leaving, started in ((a, []), (b, [team]), (team, [f])):
        working.clear()
        turns.leave(leaving)
        turns.grant()
        assert working == started


def test_jobs_from_before_a_restart_keep_their_nodes_whatever_the_limit():
    _, (_, first, second), working = queue(1, "a", "ab", "c", held=("ab", "c"))
    assert working == [first, second]
