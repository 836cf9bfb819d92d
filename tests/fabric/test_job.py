"""`fabric` through real agents on loopback. tests/clusters has a network with slow links."""

import json
import socket
from contextlib import ExitStack

import grpc
import pytest

from tests.faults.support import refusal, watch
from tests.processes import results_of, serve, trainrate, until_progress
from trainrate.v1 import coordinator_pb2 as pb
from trainrate.v1 import workload_pb2
from trainrate.v1.result_pb2 import State

FABRIC = {"workloads": ["fabric"], "devices": ["cpu"], "params": {"kibibytes": 64}}
FLAGS = ("--device=cpu", "--kibibytes=64")


@pytest.fixture(scope="module")
def agents(tmp_path_factory):
    with ExitStack() as stack:
        yield {n: stack.enter_context(serve("node", tmp_path_factory.mktemp(n))) for n in "ab"}


def coordinating(state, agents, **more):
    addresses = {node: agent.address for node, agent in agents.items()} | more
    named = (f"--agent={node}={address}" for node, address in addresses.items())
    return serve("coordinator", state, *named, f"--data-root={state}")


@pytest.fixture(scope="module")
def coordinator(agents, tmp_path_factory):
    with coordinating(tmp_path_factory.mktemp("coordinator"), agents) as server:
        yield server


def verdicts(server):
    run = server.coordinator.Status(pb.CoordinatorServiceStatusRequest()).run
    return {verdict.node: verdict.verdict for verdict in run.verdicts}


def test_accept_tests_the_fabric_with_the_clients_topology(coordinator, tmp_path):
    (topology := tmp_path / "topology.conf").write_text("SwitchName=leaf Nodes=a,b,other\n")
    flags = (f"--target={coordinator.address}", "--json", "--duration=0.1", "--retests=0", *FLAGS)
    done = trainrate("accept", "calibrate", *flags, f"--topology={topology}", cwd=tmp_path)
    *_, result = json.loads(done.stdout)["results"]
    assert (result["workload"], result["state"]) == ("fabric", "STATE_SUCCEEDED"), done.stderr
    fabric = result["fabric"]
    nics = [(nic["node"], nic["interface"], nic["switch"]) for nic in fabric["nics"]]
    assert nics == [("a", "lo", "leaf"), ("b", "lo", "leaf")]
    assert fabric["bytes"] == 64 * 1024 and result["rate"]["value"] == fabric["bandwidth"] > 0
    assert all(nic["latency"] > 0 for nic in fabric["nics"])
    assert not (fabric["slow_links"] or fabric["untested"] or fabric["absent"])
    assert {reading["node"] for reading in result["health"]} == {"a", "b"}
    assert result["transports"] == ["gloo"] and not result["params"]["topology"]


def test_a_dry_run_says_when_it_ends(coordinator):
    done = trainrate(
        "run", "fabric", f"--target={coordinator.address}", "--dry-run", "--device=cpu"
    )
    assert "once every part is judged" in done.stdout


def test_accept_leaves_it_out_for_one_node_or_on_request(coordinator):
    def planned(*flags):
        words = ("accept", "calibrate", f"--target={coordinator.address}", "--dry-run", "--json")
        run = json.loads(trainrate(*words, "--device=cpu", *flags).stdout)
        return {result["workload"] for result in run["results"]}

    assert planned("--nodes=a", "--interfaces=lo") == planned("--no-fabric") == {"calibrate"}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"params": {"interfaces": "lo,rail9"}}, "has no interface 'rail9'"),
        ({"params": {"interfaces": "lo, lo"}}, "has lo twice"),
        ({"topology": [{"name": "leaf", "nodes": ["a"]}]}, "b"),
        ({"topology": [{"name": n, "nodes": ["a", "b"]} for n in ("one", "two")]}, "two"),
        ({"params": {"topology": "/etc/passwd"}}, "outside the data root"),
        ({"params": {"topology": "absent.conf"}}, "absent.conf"),
        ({"nodes": ["a"]}, "has only a"),
        ({"workloads": ["calibrate"], "params": {}, "placement": "pairs"}, "cannot run in pairs"),
    ],
)
def test_a_bad_request_is_refused_before_anything_runs(coordinator, change, words):
    code, details = refusal(lambda: next(coordinator.run(**FABRIC | change)))
    assert code == grpc.StatusCode.INVALID_ARGUMENT and words in details


def test_a_worker_does_not_start_it_without_a_coordinator(agents):
    _, details = refusal(lambda: next(agents["a"].job(workload="fabric", devices=["cpu"])))
    assert "Send the request to a coordinator" in details
    list(agents["a"].job(workload="calibrate", devices=["cpu"], options={"duration": 0.01}))
    step = workload_pb2.FabricStepRequest(end={})
    assert refusal(lambda: agents["a"].worker.FabricStep(step))[0].name == "FAILED_PRECONDITION"


def test_a_cancel_ends_it_and_blames_no_link(coordinator):
    events = coordinator.run(**FABRIC)
    run_id = next(event for event in events if event.HasField("started")).run_id
    coordinator.coordinator.Cancel(pb.CoordinatorServiceCancelRequest(run_id=run_id))
    (result,) = results_of(events)
    assert result.state == State.STATE_CANCELLED and not result.fabric.slow_links
    assert set(verdicts(coordinator).values()) == {"inconclusive"}


def test_the_others_pass_without_a_node_that_does_not_answer(agents, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with coordinating(tmp_path, agents, c=f"127.0.0.1:{unused.getsockname()[1]}") as server:
            target = f"--target={server.address}"
            done = trainrate("run", "fabric", *FLAGS, target, "--json", "--out=out", cwd=tmp_path)
            (result,) = json.loads(done.stdout)["results"]
            assert done.returncode and [n["node"] for n in result["fabric"]["absent"]] == ["c"]
            found = verdicts(server)
            assert found.pop("c") != "pass" and found == {"a": "pass", "b": "pass"}
            again = trainrate("run", "--resume=out", target, "--dry-run", "--json", cwd=tmp_path)
            assert json.loads(again.stdout)["results"][0]["state"] == "STATE_QUEUED"


@pytest.mark.e2e
def test_it_outlives_a_node_and_a_coordinator(agents, tmp_path):
    with serve("node", tmp_path / "c") as c:
        with coordinating(tmp_path, agents, c=c.address) as first:
            until_progress(first.run(**FABRIC | {"params": {"kibibytes": 65_536}}))
            first.process.kill()
            c.process.terminate()
        with coordinating(tmp_path, agents, c=c.address) as second:
            (result,) = results_of(watch(second.coordinator))
            assert result.state == State.STATE_SUCCEEDED and not result.fabric.slow_links
            assert [absent.node for absent in result.fabric.absent] == ["c"]
