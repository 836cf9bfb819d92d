import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainrate.errors import UsageError
from trainrate.v1.fabric_pb2 import Switch
from trainrate_services.coordinator.fabric.topology import leaf_switches, read_topology

NODES = ["gpu-01", "gpu-02", "gpu-03", "gpu-04"]
SAME = {
    "topology.conf": """
        # Two leaves
        SwitchName=a Nodes=gpu-[01-02] LinkSpeed=400  # rack 1: left
        switchname = b \\
            NODES="gpu-03,\\
            gpu-04, login"
        SwitchName=spine Switches=a,b
    """,
    "scontrol": """
        SwitchName=a Level=0 LinkSpeed=1 Nodes=gpu-[01-02] Switches=(null)
        SwitchName=b Level=0 LinkSpeed=1 Nodes=gpu-[03,04]
        SwitchName=spine Level=1 LinkSpeed=1 Nodes=gpu-[01-04] Switches=a,b
    """,
    "blocks": "BlockName=a Nodes=gpu-0[1-2]\nBlockName=b Nodes=gpu-0[3-4]\nBlockSizes=2,4",
    "scontrol blocks": """
        BlockName=a BlockIndex=0 Nodes=gpu-[01-02] BlockSize=2
        BlockName=b BlockIndex=1 Nodes=gpu-[03-04] BlockSize=2
        AggregatedBlock=a,b BlockIndex=2 Nodes=gpu-[01-04] BlockSize=4
    """,
    "yaml by leaf": "---\na:\n  - gpu-01\n  - gpu-02\nb: gpu-[03-04]\nunused:\n",
    "yaml by node": "# racks\ngpu-01: a\ngpu-02: a\ngpu-[03-04]: b\n",
    "yaml under a heading": "switches:\n  a: gpu-[01-02]\n  b: [gpu-03, gpu-04]",
    "json by leaf": '{"a": ["gpu-01", "gpu-02"],\n\t"b": "gpu-03,gpu-04"}',
    "json by node": '{"gpu-01":"a","gpu-02":"a","gpu-03":"b","gpu-04":"b"}',
    "columns": "gpu-01 a\ngpu-02\ta\n\ngpu-[03,04]   b # the rest\n",
    "csv": 'node,switch\r\ngpu-01,a\r\n"gpu-02","a"\r\n,\r\ngpu-03;b\r\ngpu-04, b,\r\n',
}


@pytest.fixture
def read(tmp_path):
    def read(text, nodes=NODES, encoding="utf-8"):
        (path := tmp_path / "topology").write_text(text, encoding, newline="")
        return leaf_switches(read_topology(path, nodes), nodes)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_leaves(read, form, encoding):
    leaf = read(SAME[form], encoding=encoding)
    assert [leaf(node, "eth0") for node in NODES] == ["a", "a", "b", "b"]


def test_a_leaf_of_a_rail_has_its_interfaces(read):
    leaf = read(
        "a: {nodes: 'gpu-[01-04]', interfaces: [ib0, ib1]}\n"
        "b: {nodes: 'gpu-[01-04]', interfaces: ib2}"
    )
    assert [leaf("gpu-03", name) for name in ("ib0", "ib1", "ib2")] == ["a", "a", "b"]
    with pytest.raises(UsageError, match="omits gpu-03's interface ib3"):
        leaf("gpu-03", "ib3")


def test_names_that_look_like_numbers_keep_their_spelling(read):
    leaf = read("007: 01\nno: 1.10", ["007", "no"])
    assert (leaf("007", ""), leaf("no", "")) == ("01", "1.10")


def test_a_node_is_found_by_its_short_name(read):
    assert read("gpu-01 a", ["gpu-01.example.com"])("gpu-01.example.com", "eth0") == "a"


def test_nodes_outside_the_run_may_repeat(read):
    assert read("login a\nlogin b\ngpu-01 a", ["gpu-01"])("gpu-01", "eth0") == "a"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("SwitchName=a Nodes=gpu-[01-03]", "omits gpu-04"),
        (
            "SwitchName=a Nodes=gpu-[01-03]\n\nSwitchName=b Nodes=gpu-[03-04]",
            "line 3: gpu-03 is repeated, under a and under b",
        ),
        ("SwitchName=a Nodes=gpu-[01-03,03-04]", "line 1: gpu-03 is repeated, under a twice"),
        ("a: [gpu-01, gpu-02, gpu-01]", "line 1: gpu-01 is repeated"),
        ("gpu-01 a\ngpu-01 a", "line 2: gpu-01 is repeated"),
        ("gpu-01: a\ngpu-01: b", "line 2: duplicate key 'gpu-01'"),
        ("a: [gpu-01]\nb: {nodes: gpu-01, interfaces: ib0}", "line 2: gpu-01 is repeated"),
        ("a: gpu-01\nb: gpu-02", "It has gpu-01 as the name of a leaf"),
        ("gpu-01:\ngpu-02: a", "line 1: a leaf switch has no name"),
        ("Nodes=gpu-[01-04]", "line 1: a leaf switch has no name"),
        ("SwitchName=a Nodes=gpu-01 gpu-02", "line 1: cannot read"),
        ("SwitchName=a Nodes=gpu-01 Nodes=gpu-02", "line 1: cannot read"),
        ("SwitchName=a Nodes=gpu-[01-04", "line 1: .* is not a host list"),
        ("SwitchName=a Nodes=gpu-[1-999999999999]", "at most 10,000 nodes"),
        pytest.param("n[0-9999] a\n" * 26, "line 26: over 250,000 nodes", id="many"),
        ("Include /etc/slurm/racks.conf", "line 1: Include is not followed"),
        ("a gpu-01 gpu-02", "line 1: .* is not a node and its leaf"),
        ("a: [gpu-01]\nb: {hosts: gpu-02}", "line 2: the leaf 'b' needs a list of nodes"),
        ("- gpu-01", "does not map leaves to nodes"),
        ("# nothing yet", "puts no node under a leaf"),
    ],
)
def test_a_wrong_topology_is_refused_by_name(read, text, words):
    with pytest.raises(UsageError, match=words):
        read(text)


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(UsageError, match="cannot be read"):
        read_topology(tmp_path / "absent")


def test_typed_switches_take_host_lists_and_are_checked():
    topology = [Switch(name="a", nodes=["gpu-[01-02]"]), Switch(name="b", nodes=["gpu-03,gpu-04"])]
    assert leaf_switches(topology, NODES)("gpu-04", "eth0") == "b"
    with pytest.raises(UsageError, match="gpu-02 is repeated, under a and under c"):
        leaf_switches([*topology, Switch(name="c", nodes=["gpu-02"])], NODES)


def test_without_a_topology_no_leaf_is_known():
    assert leaf_switches([], NODES)("gpu-01", "eth0") == ""


PIECES = ["SwitchName=", "Nodes=", "gpu-01", "gpu-", *'a1[]{},:-# \n\\"=!&', "nodes: "]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_is_read_or_refused(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "any-topology").write_text(text)
    try:
        leaf = leaf_switches(read_topology(path, ["gpu-01"]), ["gpu-01"])("gpu-01", "eth0")
    except UsageError as error:
        leaf = str(error)
    assert leaf
