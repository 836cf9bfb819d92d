"""Which leaf switch each NIC is cabled to: the topology file, and its check against a run."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from trainrate.errors import BadData, UsageError
from trainrate.files.documents import MOST_BYTES, Table, read_document
from trainrate.files.reading import read_text, split_lines
from trainrate.files.values import spell
from trainrate.rpc.sizes import LONGEST_LIST
from trainrate.spec.bounds import brief, check_text
from trainrate.v1.fabric_pb2 import Switch
from trainrate_services.coordinator.launchers.selection import expand_nodes, list_nodes

MOST_NAMES = 250_000
_TERM = re.compile(r"(?:\[[^\[\]]*\]|[^,\s])+")
_COLUMN = re.compile(r'"([^"]*)"|((?:\[[^\[\]]*\]|[^,;\s])+)')
_SETTING = re.compile(r'(?<!\S)(\w+)\s*=\s*("[^"]*"|(?!\w+=)\S*)')
_SLURM_LINE = re.compile(r"(switch|block|linkspeed|nodes)\w*\s*=|include\s+\S*[./]", re.I)
_YAML_LINE = re.compile(r"[-{\[%]|.*:(\s|$)")
_FORMS = "Write `leaf1: [node1, node2]` for each leaf, or `node1 leaf1` for each node."


@dataclass(frozen=True)
class _Entry:
    """Some nodes of one leaf, and where that was written."""

    leaf: str
    hosts: Sequence[str]
    interfaces: Sequence[str] = ()
    where: str = "The topology"


def read_topology(path: Path, nodes: Collection[str] = ()) -> list[Switch]:
    """The leaves in Slurm's topology.conf, YAML, JSON, or lines of `node leaf`.

    If the run's `nodes` are already known, one that is repeated is refused with its line.
    """
    try:
        lines = list(_lines(path, read_text(path, MOST_BYTES)))
    except BadData as error:
        raise UsageError(str(error)) from None
    if any(_SLURM_LINE.match(line) for _, line in lines):
        entries = list(_slurm(lines))
    elif lines and _YAML_LINE.match(lines[0][1]):
        entries = list(_document(path))
    else:
        entries = list(_columns(lines))
    if not any(entry.hosts for entry in entries):
        raise UsageError(f"{path} puts no node under a leaf switch. {_FORMS}")
    _cabling(entries, nodes)
    hosts = defaultdict[tuple[str, tuple[str, ...]], list[str]](list)
    for entry in entries:
        hosts[entry.leaf, tuple(entry.interfaces)] += entry.hosts
    return [Switch(name=leaf, nodes=own, interfaces=rails) for (leaf, rails), own in hosts.items()]


def leaf_switches(topology: Sequence[Switch], nodes: Sequence[str]) -> Callable[[str, str], str]:
    """The leaf of a node's interface, which is empty if there is no topology."""
    if not topology:
        return lambda node, interface: ""
    cabling = _cabling(
        (_Entry(leaf.name, _terms(list(leaf.nodes)), leaf.interfaces) for leaf in topology), nodes
    )
    if missing := [node for node in nodes if node not in cabling]:
        swapped = {leaf.name for leaf in topology} & set(missing)
        remedy = "Put every node of the run under its leaf switch, by this name."
        if swapped:
            remedy = f"It has {min(swapped)} as the name of a leaf. {_FORMS}"
        raise UsageError(f"The topology omits {list_nodes(missing, 10)}. {remedy}")

    def leaf_of(node: str, interface: str) -> str:
        if leaf := cabling[node].get(interface) or cabling[node].get(""):
            return leaf
        raise UsageError(
            f"The topology omits {node}'s interface {interface}: it has only "
            f"{', '.join(cabling[node])}. Add it to the `interfaces` of its leaf."
        )

    return leaf_of


def _cabling(entries: Iterable[_Entry], nodes: Collection[str]) -> dict[str, dict[str, str]]:
    """The leaf of each of `nodes`, by interface. The empty interface stands for all."""
    # Slurm knows a host by its short name.
    known = {node.partition(".")[0]: node for node in nodes} | {node: node for node in nodes}
    cabling: dict[str, dict[str, str]] = {}
    room = MOST_NAMES
    for entry in entries:
        if not entry.leaf:
            raise UsageError(f"{entry.where}: a leaf switch has no name. Give it one.")
        for hosts in entry.hosts:
            names = _expand(hosts, entry.where)
            if (room := room - len(names)) < 0:
                raise UsageError(f"{entry.where}: over {MOST_NAMES:,} nodes. Check the ranges.")
            for node in (known[name] for name in names if name in known):
                _connect(node, cabling.setdefault(node, {}), entry)
    return cabling


def _connect(node: str, leaves: dict[str, str], entry: _Entry) -> None:
    interfaces = entry.interfaces or [""]
    for interface, other in leaves.items():
        if not interface or "" in interfaces or interface in interfaces:
            twice = "twice" if other == entry.leaf else f"and under {entry.leaf}"
            raise UsageError(
                f"{entry.where}: {f'{node} {interface}'.strip()} is repeated, under {other} "
                f"{twice}. List it once. If its rails go to different leaves, give each leaf its "
                "`interfaces`, in YAML."
            )
    leaves.update(dict.fromkeys(interfaces, entry.leaf))


def _expand(hosts: str, where: str) -> list[str]:
    check_text(f"{where}: a host list", hosts)
    try:
        names = expand_nodes([hosts])
    except UsageError:
        raise UsageError(
            f"{where}: {brief(hosts)} is not a host list of at most {LONGEST_LIST:,} nodes. "
            "Write one as gpu-[01-08,12]."
        ) from None
    if hosts.count("[") == 1 and "," in hosts:  # ClusterShell would merge ranges that overlap
        prefix, ranges, suffix = re.split(r"[\[\]]", hosts, maxsplit=2)
        parts = [f"{prefix}[{part}]{suffix}" for part in ranges.split(",")]
        return [name for part in parts for name in _expand(part, where)]
    return names


def _terms(value: object) -> list[str]:
    """The names and host lists in a text or a list, where commas or spaces part them."""
    return _TERM.findall(spell(value))


def _lines(path: Path, text: str) -> Iterator[tuple[str, str]]:
    """Each line and its place, without comments. A backslash continues one."""
    held, first = "", 1
    for number, line in enumerate([*split_lines(text), ""], 1):
        held += line.partition("#")[0].rstrip()
        if held.endswith("\\"):
            held = held[:-1]
            continue
        if held.strip():
            yield f"{path}, line {first}", held.strip()
        held, first = "", number + 1


def _slurm(lines: Iterable[tuple[str, str]]) -> Iterator[_Entry]:
    for where, line in lines:
        line = re.sub(r"\s*,\s*", ",", " ".join(line.split()))
        found = [(key.lower(), value.strip('"')) for key, value in _SETTING.findall(line)]
        settings = {key: value for key, value in found if value != "(null)"}
        if line.lower().startswith("include "):
            raise UsageError(
                f"{where}: Include is not followed. Give the output of `scontrol show topology`."
            )
        if _SETTING.sub("", line).strip() or len(dict(found)) < len(found):
            raise UsageError(
                f"{where}: cannot read {brief(line)}. Write SwitchName=leaf1 Nodes=gpu-[01-08]."
            )
        # `scontrol show topology` lists the nodes under the switches of higher levels too.
        is_above_leaves = settings.get("switches") or "aggregatedblock" in settings
        if "nodes" in settings and not is_above_leaves:
            leaf = settings.get("switchname") or settings.get("blockname", "")
            yield _Entry(leaf, _terms(settings["nodes"]), where=where)


def _columns(lines: Iterable[tuple[str, str]]) -> Iterator[_Entry]:
    for where, line in lines:
        columns = [text for cell in _COLUMN.findall(line) if (text := "".join(cell).strip())]
        if len(columns) == 2:
            yield _Entry(columns[1], _terms(columns[0]), where=where)
        elif columns:
            raise UsageError(
                f"{where}: {brief(line)} is not a node and its leaf switch. Write two columns, "
                "such as `gpu-01 leaf1`, or give Slurm's topology.conf or YAML."
            )


def _document(path: Path) -> Iterator[_Entry]:
    table = read_document(path, keep_spelling=True)
    if not isinstance(table, Table):
        raise UsageError(f"{path} does not map leaves to nodes. {_FORMS}")
    inner = next(iter(table.values()), None)
    if len(table) == 1 and isinstance(inner, Table) and "nodes" not in inner:
        table = inner  # under a heading, such as `switches`
    by_node = not any(_holds_nodes(value) for value in table.values())
    for key, value in table.items():
        where = f"{path}, line {table.lines[key]}"
        if by_node:
            yield _Entry(spell(value), _terms(key), where=where)
            continue
        leaf = value if isinstance(value, dict) else {"nodes": value}
        parts = [part if isinstance(part, list) else [part] for part in leaf.values()]
        nested = any(isinstance(item, dict | list) for part in parts for item in part)
        if nested or "nodes" not in leaf or leaf.keys() - {"nodes", "interfaces"}:
            raise UsageError(
                f"{where}: the leaf {brief(key)} needs a list of nodes, or `nodes` and "
                f"`interfaces`. {_FORMS}"
            )
        yield _Entry(key, _terms(leaf["nodes"]), _terms(leaf.get("interfaces")), where)


def _holds_nodes(value: object) -> bool:
    """Whether it cannot be the name of a leaf."""
    return isinstance(value, list | dict) or bool(re.search(r"[\[,]", spell(value)))
