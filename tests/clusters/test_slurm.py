"""`--slurm` on three nodes of a real Slurm. Their GPUs are made up, so the CPU is measured."""

import html
import os
import re
import shlex
import signal
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import grpc
import psutil
import pytest

from tests.clusters.support import (
    BRIEFLY,
    ENDLESSLY,
    Login,
    call,
    failures,
    measured,
    tool,
    verdicts,
)
from tests.processes import REGRESSION, ROOT, wait_until
from trainrate.v1.workload_pb2 import DescribeRequest
from trainrate.v1.workload_pb2_grpc import WorkloadServiceStub

pytestmark = pytest.mark.clusters
NODES = ["node-1", "node-2", "node-3"]
ALL = ("--slurm", "--nodes=node-[1-3]", "--out=out", "--json")
MORE = """\
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=urgent Nodes=ALL PriorityTier=2
PartitionName=short Nodes=node-1 MaxTime=5
"""


@dataclass
class Slurm:
    tool: Path
    state: Path
    environment: dict

    def __call__(self, *command):
        return call(*command, env=self.environment, cwd=self.state)

    def jobs(self, *filters):
        return self("squeue", "--noheader", "--format=%i", *filters).split()

    def job_on(self, node):
        listing = self("squeue", "--noheader", "--name=trainrate", "--format=%n %i")
        return dict(map(str.split, listing.splitlines())).get(node)

    def states(self):
        return self("sinfo", "--noheader", "-N", "--partition=all", "--format=%T").split()

    def occupy(self, node, *options):
        words = ("--parsable", "--exclusive", "--output=/dev/null", "--wrap=sleep 600")
        return self("sbatch", f"--nodelist={node}", *words, *options)

    def configure(self, text):
        with (self.state / "slurm.conf").open("a") as file:
            file.write(text)
        self("scontrol", "reconfigure")


@pytest.fixture(scope="module")
def cluster():
    script = tool("slurm", "slurmctld", "slurmd", "sbatch", "munged")
    with tempfile.TemporaryDirectory(prefix="slurm-") as parent:
        state = Path(parent, "state")
        own = {"SLURM_STATE": str(state), "SLURM_CONF": str(state / "slurm.conf")}
        worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
        own["SLURM_PORT"] = str(int(os.environ.get("SLURM_PORT", 17500)) + 10 * worker)
        environment = os.environ | own
        try:
            call(script, "up", 3, env=environment)
            slurm = Slurm(script, state, environment)
            slurm.configure(MORE)
            yield slurm
        finally:
            call(script, "down", env=environment)


@pytest.fixture
def slurm(cluster):
    wait_until(lambda: cluster.states() == ["idle"] * 3)
    yield cluster
    for job in cluster.jobs():
        cluster("scancel", job)
    for node, state in zip(NODES, cluster.states(), strict=True):
        if state.startswith(("drain", "down")):
            cluster("scontrol", "update", f"NodeName={node}", "State=RESUME")


@pytest.fixture
def login(slurm, tmp_path):
    with Login(tmp_path, slurm.environment).leaving_nothing() as login:
        yield login
    wait_until(lambda: not slurm.jobs("--name=trainrate"))


def test_a_suite_with_a_job_across_three_nodes_ends_in_verdicts(slurm, login):
    (login.folder / "suite.yaml").write_text(
        f"workloads:\n- {{workload: {REGRESSION}, placement: together}}\n- workload: calibrate\n"
    )
    flags = ("--suite=suite.yaml", "--retests=0", "--account=lab", "--kibibytes=4096")
    passed = ("--sbatch-options=--comment='a b' --nice=7", "--remote-command", login.recording())
    client = login.start("accept", *ALL, *BRIEFLY, *flags, *passed)
    wait_until(lambda: client.poll() is not None or len(slurm.jobs("--states=running")) == 3)
    job = slurm.job_on("node-2")
    shown = slurm("scontrol", "show", "job", job)
    script = slurm("scontrol", "write", "batch_script", job, "-")
    for word in ("Requeue=0", "OverSubscribe=NO", "gpu:2", "Account=lab", "Comment=a b", "Nice=7"):
        assert word in shown
    run = login.finish(client, 0, 1, 3)
    across = ("regression", ",".join(NODES))
    assert measured(run) == {across, ("fabric", across[1]), *(("calibrate", n) for n in NODES)}
    fabric = run["results"][-1]["fabric"]
    assert [nic["node"] for nic in fabric["nics"]] == NODES and not fabric["absent"]
    assert list(verdicts(run)) == NODES and not slurm.jobs("--states=running,pending")
    login.assert_token_is_secret(shown, script, *map(Path.read_text, slurm.state.glob("*.log")))


def test_fabric_goes_on_without_a_drained_node_and_measures_nothing_on_a_wrong_name(slurm, login):
    slurm("scontrol", "update", "NodeName=node-1", "State=DRAIN", "Reason=new fans")
    flags = ("run", "fabric", "--slurm", "--nodes=node-[1-3]", "--json", "--device=cpu")
    run = login.finish(login.start(*flags, "--kibibytes=64"), 3)
    assert verdicts(run) == {"node-1": "inconclusive", "node-2": "pass", "node-3": "pass"}
    (result,) = login.run(*flags, "--interfaces=lo,rail9", status=1)["results"]
    assert "has no interface 'rail9'" in result["failure"]["message"]
    assert not result["fabric"]["rounds"]


def test_a_dry_run_shows_jobs_whose_time_fits_the_plan_and_submits_none(slurm, login):
    before = slurm.jobs("--states=all")
    slurm("scontrol", "update", "NodeName=node-3", "State=DRAIN", "Reason=new fans")
    plan = login.run("accept", *ALL, "--dry-run", "--burn-in=8h", "--qos=high")
    (fabric,) = (result for result in plan["results"] if result["workload"] == "fabric")
    within_nodes = (result for result in plan["results"] if result is not fabric)
    assert {r["device"] for r in within_nodes} == {"cuda:0", "cuda:1", "cuda:0,cuda:1"}
    assert fabric["node"] == ",".join(NODES)
    assert any("node-3 is drained" in notice for notice in plan["notices"])
    for node, command in zip(NODES[:2], map(shlex.split, plan["submissions"]), strict=True):
        assert {"sbatch", f"--nodelist={node}", "--gres=gpu:2", "--qos=high"} <= set(command)
        (minutes,) = (int(word[7:]) for word in command if word.startswith("--time="))
        assert 3 * 8 * 60 < minutes < 4 * 8 * 60 + 120
    login.run("run", "--slurm", "--nodes=node-1", "--dry-run", "--partition=short")
    assert "--time=5 " in login.stdout and "Slurm allows 5 min" in login.stderr
    login.run("run", "--slurm", "--nodes=node-1", "--dry-run", "--sbatch-options=-t 9")
    assert " -t 9 " in login.stdout and "--time" not in login.stdout
    assert set(slurm.jobs("--states=all")) <= set(before)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "--slurm needs nodes"),
        (["--nodes=node-[1-4]"], "Unknown Slurm node 'node-4'"),
        (["--nodes=node-2", "--partition=short"], "not in the partition short"),
        (["--nodes=node-1", "--reservation=none"], "reservation is invalid"),
        (["--nodes=node-1", "--sbatch-options=--colour"], "unrecognized option"),
        (["--nodes=node-1", "--sbatch-options=--requeue"], "Leave --requeue out"),
    ],
)
def test_what_no_node_could_run_is_refused(login, flags, words):
    login.run("accept", "--slurm", *flags, status=2)
    assert words in login.stderr and not (login.folder / "results").exists()


def test_a_drained_node_and_a_busy_one_hold_up_no_other_and_can_be_resumed(slurm, login):
    slurm("scontrol", "update", "NodeName=node-3", "State=DRAIN", "Reason=new fans")
    other = slurm.occupy("node-2")
    wait_until(lambda: slurm.jobs("--states=running"))
    client = login.start("run", "calibrate", *ALL, *BRIEFLY, "--start-timeout=1h", "--drain")
    wait_until(lambda: measured(login.saved()) and not slurm.job_on("node-1"))
    slurm("scancel", *slurm.jobs("--states=pending"))
    run = login.finish(client, 1)
    assert "was cancelled" in failures(run)["node-2"]["message"]
    assert "drained in Slurm (new fans)" in failures(run)["node-3"]["message"]
    assert "fail" not in verdicts(run).values()

    hint = login.hint()
    login.run("run", "--resume=out", status=2)
    assert "--slurm" in login.stderr
    slurm("scontrol", "update", "NodeName=node-3", "State=RESUME")
    run = login.run(*hint, "--json", "--start-timeout=20s", status=1)
    assert measured(run) == {("calibrate", "node-1"), ("calibrate", "node-3")}
    late = failures(run)["node-2"]
    assert late["cause"] == "unschedulable" and "still pending" in late["message"]
    assert slurm.jobs("--states=running,pending") == [other]


def test_a_gpu_that_slurm_lists_and_the_node_lacks_fails_it_and_drains_it_on_request(slurm, login):
    flags = ("calibrate", "--slurm", "--nodes=node-1", "--json", "--html=page.html")
    run = login.run("accept", *flags, status=1)
    assert {r["failure"]["cause"] for r in run["results"]} == {"missing_device"}
    wait_until(lambda: slurm.states() == ["idle"] * 3)
    run = login.run("accept", *flags, "--drain", "--partition=all", status=1)
    reason = slurm("sinfo", "--noheader", "--nodes=node-1", "--format=%T %E")
    assert re.match(r"drain\w+ trainrate: fail, reboot: .*missing_device", reason)
    assert "node-1 was drained." in run["notices"]
    page = html.unescape((login.folder / "page.html").read_text())
    command = re.search(r"trainrate accept -[^<]*", page)[0]
    assert "--slurm --partition all" in command and "--drain" not in command


def test_a_time_limit_and_a_pre_emption_blame_no_node_and_a_lost_node_fails(slurm, login):
    client = login.start("run", *ENDLESSLY, *ALL)
    login.await_training(client, 3)
    slurm("scontrol", "update", f"JobId={slurm.job_on('node-1')}", "EndTime=now")
    slurm.occupy("node-2", "--partition=urgent")
    slurm(slurm.tool, "cut", 3)
    try:
        run = login.finish(client, 1)
    finally:
        slurm(slurm.tool, "mend", 3)
    ended = [failures(run)[node] for node in NODES]
    assert [failure["cause"] for failure in ended] == ["terminated", "evicted", "node_lost"]
    assert "reached its time limit" in ended[0]["message"] and "pre-empted" in ended[1]["message"]
    assert list(verdicts(run).values()) == ["inconclusive", "inconclusive", "fail"]
    assert all(result["windows"] for result in run["results"])


def test_cancelling_one_job_ends_a_job_across_nodes_and_blames_none(slurm, login):
    flags = ("--device=cpu", "--duration=1h", "--placement=together", "--nodes=node-[1-2]")
    client = login.start("run", REGRESSION, "--slurm", "--out=out", "--json", *flags)
    login.await_training(client, 1)
    slurm("scancel", job := slurm.job_on("node-2"))
    run = login.finish(client, 1)
    (failure,) = failures(run).values()
    assert failure["message"].startswith(f"On node-2: Slurm job {job} was cancelled.")
    assert set(verdicts(run).values()) == {"inconclusive"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_running_and_pending_jobs_end_with_the_client(slurm, login, number):
    other = slurm.occupy("node-2")
    wait_until(lambda: slurm.jobs("--states=running"))
    client = login.start("run", *ENDLESSLY, "--slurm", "--nodes=node-[1-2]", "--out=out")
    login.await_training(client, 1)
    assert slurm.jobs("--states=pending")
    (server,) = login.processes(lambda p: "--attached" in p.cmdline())
    (port,) = (c.laddr for c in server.net_connections() if c.status == psutil.CONN_LISTEN)
    with (
        grpc.insecure_channel(f"127.0.0.1:{port.port}", [("grpc.enable_http_proxy", 0)]) as channel,
        pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"),
    ):
        WorkloadServiceStub(channel).Describe(DescribeRequest())
    os.killpg(client.pid, number)
    login.finish(client, 3 if number == signal.SIGINT else -number)
    if number == signal.SIGINT:
        assert {result["state"] for result in login.saved()["results"]} == {"STATE_CANCELLED"}
        assert slurm.jobs("--states=running,pending") == [other]


def test_within_an_allocation_it_takes_steps_on_its_nodes(slurm, login):
    before = slurm.jobs("--states=all")
    salloc = ("salloc", "--nodelist=node-[2-3]", "--nodes=2", "--job-name=mine")
    client = login.start("run", "calibrate", "--slurm", "--json", *BRIEFLY, prefix=salloc)
    run = login.finish(client, 0)
    assert measured(run) == {("calibrate", "node-2"), ("calibrate", "node-3")}
    assert run["suite"]["nodes"] == NODES[1:]
    assert len(set(slurm.jobs("--states=all")) - set(before)) == 1
    run = login.finish(login.start("run", "calibrate", "--slurm", "--json", prefix=salloc), 1)
    assert "holds 0 of the 2 GPUs" in failures(run)["node-2"]["message"]
    login.finish(login.start("run", "--slurm", "--nodes=node-1", prefix=salloc), 2)
    assert "node-1 is not in Slurm job" in login.stderr


def test_the_prolog_drains_a_node_that_is_unfit_and_none_that_is_in_doubt(slurm, tmp_path):
    # The real command, but the load cannot be read, which is a doubt. node-2 also has no TMPDIR.
    doctor, prolog = tmp_path / "doctor", tmp_path / "prolog"
    doctor.write_text(
        f"#!{sys.executable}\n"
        "import os, sys\n"
        "from trainrate.hardware import checks\n"
        "from trainrate.v1.telemetry_pb2 import HostTelemetry\n"
        "from trainrate_services.cli.main import main\n"
        "checks.sample_load = lambda cores: HostTelemetry()\n"
        "if os.environ['SLURMD_NODENAME'] == 'node-2':\n"
        f"    os.environ['TMPDIR'] = '{tmp_path}/absent'\n"
        "try:\n"
        "    main()\n"
        "except SystemExit as end:\n"
        f"    open('{tmp_path}/' + os.environ['SLURMD_NODENAME'], 'w').write(str(end.code))\n"
        "    raise\n"
    )
    example = (ROOT / "deploy/slurm/prolog").read_text()
    prolog.write_text(example.replace("/opt/venv/bin/trainrate", str(doctor)))
    for program in (doctor, prolog):
        program.chmod(0o755)
    slurm.configure(f"Prolog={prolog}\n")
    try:
        for node in NODES[:2]:
            words = (f"--nodelist={node}", "--gres=gpu:1", "--no-requeue", "--output=/dev/null")
            slurm("sbatch", *words, f"--wrap=touch {tmp_path}/ran-{node}")
        wait_until(lambda: (tmp_path / "ran-node-1").exists() and "drain" in slurm.states()[1])
    finally:
        prolog.write_text("#!/bin/sh\n")
    assert [(tmp_path / node).read_text() for node in NODES[:2]] == ["3", "1"]
    assert "drain" not in slurm.states()[0] and not (tmp_path / "ran-node-2").exists()
