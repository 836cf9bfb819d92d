import pytest

from trainrate.errors import UsageError
from trainrate_services.coordinator.launchers.selection import select_nodes

LABELS = {
    "a": {"pool": "new", "zone": "east"},
    "b": {"pool": "new", "zone": "west"},
    "c": {"pool": "old"},
}


@pytest.mark.parametrize(
    ("terms", "nodes"),
    [
        ("", "abc"),
        ("c a c", "ca"),
        ("pool=new", "ab"),
        ("pool=new zone==west", "b"),
        ("zone!=east", "bc"),
        ("c pool=new zone=east a", "ca"),
    ],
)
def test_labels_must_all_match_and_names_add_up(terms, nodes):
    assert select_nodes(terms.split(), LABELS) == list(nodes)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("a pool=nwe", "No node matches pool=nwe. pool is one of: new, old"),
        ("pool=old zone=east", "No node matches pool=old,zone=east"),
        ("rack=1", "None has rack"),
        ("d", "Unknown node"),
        ("=new", "KEY=VALUE"),
    ],
)
def test_a_term_that_selects_nothing_is_refused(terms, message):
    with pytest.raises(UsageError, match=message):
        select_nodes(terms.split(), LABELS)
