"""`fabric` on a shaped network: 6 hosts with 2 rails, under 3 leaves."""

import json

import pytest

from benchmarks.fabric_network import HEAD, Network
from tests.clusters.support import tool, verdicts

pytestmark = pytest.mark.clusters


def test_it_names_a_slow_nic_a_cut_link_and_a_slow_uplink_and_nothing_once_mended(tmp_path):
    with Network(tool("network", "ip", "tc"), tmp_path, hosts=6, rails=2, per_leaf=2).up() as net:

        def measure(name):
            flags = (f"--interfaces={net.interfaces}", f"--topology={net.topology}", "--json")
            out = tmp_path / name
            done = net.trainrate("run", "fabric", f"--target={HEAD}", f"--out={out}", *flags)
            links = {(x["node"], x["interface"], x["switch"]): x for x in net.slow_links(out)}
            return done.returncode, json.loads(done.stdout), links

        net("slow", 1, 2, 10)
        net("cut", 3, 1)
        net("slow-uplink", 3, 20)
        status, run, links = measure("faulty")
        assert {part: link["slowdown"] for part, link in links.items()} == {
            ("h1", "rail2", ""): pytest.approx(0.1, abs=0.04),
            ("h3", "rail1", ""): 1,
            ("", "", "leaf3"): pytest.approx(0.2, abs=0.07),
        }
        actions = {each["node"]: each["action"] for each in run["verdicts"]}
        assert status == 1
        assert actions == {f"h{n}": "none" if n in (2, 4) else "check_link" for n in range(1, 7)}

        net("mend")
        status, run, links = measure("healthy")
        assert (status, links, set(verdicts(run).values())) == (0, {}, {"pass"})
        # 5 Mbit/s, less the headers of Ethernet, IP and TCP, and the other way's ACKs.
        assert 0.85 < run["results"][0]["rate"]["value"] / (5e6 / 8) < 1
