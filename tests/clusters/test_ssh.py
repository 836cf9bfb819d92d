"""`--ssh` on hosts with a real sshd, which the client reaches only through a jump host."""

import os
import secrets
import shlex
import shutil
import signal
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from benchmarks.servers import TRAINRATE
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
from tests.processes import REGRESSION, wait_until

pytestmark = pytest.mark.clusters
NODES = ["gpu-1", "gpu-2", "gpu-3"]
# The client has only the network 10.0.0.x. The jump host is host 1, and gpu-N is host N + 1.
CLIENT = """\
Host jump
  HostName 10.0.0.1
Host gpu-1 many-* stranger no-key
  HostName 10.1.0.2
Host gpu-2 no-forwarding
  HostName 10.1.0.3
Host gpu-3
  HostName 10.1.0.4
Host absent
  HostName 10.1.0.99
Host no-forwarding
  Port 23
Host stranger
  HostKeyAlias stranger
Host no-key
  IdentityFile {folder}/host_key
Host * !no-key
  IdentityFile {folder}/key
Host * !jump
  ProxyJump jump
  RequestTTY force
Host *
  HostKeyAlias known
  IdentitiesOnly yes
  IdentityAgent none
  UserKnownHostsFile {folder}/known_hosts
  GlobalKnownHostsFile /dev/null
  KexAlgorithms curve25519-sha256
  SetEnv {own}
"""
SERVER = """\
Port 22
Port 23
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/key.pub
StrictModes no
PidFile none
PermitUserRC no
Banner {folder}/banner
AcceptEnv CLUSTER_TEST TMPDIR
SetEnv HOME={folder} CUDA_VISIBLE_DEVICES= OMP_WAIT_POLICY=passive
Match LocalPort 23
  DisableForwarding yes
"""
PROFILE = r"""
echo 'Welcome: {"a": 1}'; head -c 100000 /dev/zero; printf '\377 and no newline'
echo 'module: loaded' >&2
"""


@dataclass
class Hosts:
    tool: Path
    folder: Path
    environment: dict

    def __call__(self, *words):
        return call(self.tool, *words, env=self.environment)


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    script, folder = tool("network", "ip", "ssh", "sshd"), tmp_path_factory.mktemp("ssh")
    own = {"NETWORK_NAME": f"ssh{secrets.token_hex(3)}", "NETWORK_KBIT": "100000"}
    hosts = Hosts(script, folder, os.environ | own)
    for key in ("key", "host_key"):
        call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
    (folder / "known_hosts").write_text(f"known {(folder / 'host_key.pub').read_text()}")
    (folder / "banner").write_text("Permission denied (to all but staff).\n")
    (folder / ".bashrc").write_text(PROFILE)
    (folder / "sshd_config").write_text(SERVER.format(folder=folder))
    Path("/run/sshd").mkdir(exist_ok=True)
    with ExitStack() as stack:
        hosts("up", 4, 1, 4)
        stack.callback(hosts, "down")
        for host in "1234":
            log = folder / f"sshd-{host}.log"
            sshd = (shutil.which("sshd"), "-D", "-f", folder / "sshd_config", "-E", log)
            process = subprocess.Popen([script, "exec", host, *sshd], env=hosts.environment)
            stack.enter_context(process)
            stack.callback(process.terminate)
            wait_until(lambda log=log: log.exists() and "listening" in log.read_text())
        yield hosts


@pytest.fixture
def login(hosts, tmp_path):
    login = Login(tmp_path, hosts.environment, (hosts.tool, "exec", "head"))
    own = " ".join(f"{name}={value}" for name, value in login.own.items())
    (tmp_path / "config").write_text(CLIENT.format(folder=hosts.folder, own=own))
    with login.leaving_nothing():
        yield login


def on(nodes):
    return "--ssh", "--ssh-options=-F config", f"--nodes={nodes}", "--out=out", "--json"


def test_a_suite_with_a_job_across_three_hosts_ends_in_verdicts(hosts, login):
    (login.folder / "suite.yaml").write_text(
        f"workloads:\n- {{workload: {REGRESSION}, placement: together}}\n- workload: calibrate\n"
    )
    flags = ("--suite=suite.yaml", "--retests=0", "--remote-command", login.recording())
    run = login.finish(login.start("accept", *on("gpu-[1-3]"), *BRIEFLY, *flags), 0, 1, 3)
    across = ("regression", ",".join(NODES))
    assert measured(run) == {across, ("fabric", across[1]), *(("calibrate", n) for n in NODES)}
    assert {nic["interface"] for nic in run["results"][-1]["fabric"]["nics"]} == {"rail1"}
    assert list(verdicts(run)) == NODES
    login.assert_token_is_secret(*map(Path.read_text, hosts.folder.glob("*.log")))


def test_each_host_that_cannot_be_used_is_named_with_its_remedy_and_the_others_go_on(login):
    remedies = {
        "absent": "cannot reach it",
        "stranger": "StrictHostKeyChecking=accept-new",
        "no-key": "ssh-copy-id",
        "no-forwarding": "AllowStreamLocalForwarding",
    }
    nodes = ",".join(["gpu-3", *remedies])
    run = login.run("run", REGRESSION, *on(nodes), *BRIEFLY, "--save-checkpoints", status=1)
    assert measured(run) == {("regression", "gpu-3")} and "fail" not in verdicts(run).values()
    for node, remedy in remedies.items():
        assert remedy in failures(run)[node]["message"]
    files = [Path(file) for result in run["results"] for file in result.get("files", ())]
    assert files and all(file.is_file() and login.folder in file.parents for file in files)
    assert login.hint()[-3:] == ["--ssh", "--ssh-options", "-F config"]


def test_another_version_is_refused_before_it_gets_the_token(login):
    (site := login.folder / "site/trainrate-9.9.dist-info").mkdir(parents=True)
    (site / "METADATA").write_text("Name: trainrate\nVersion: 9.9\n")
    command = login.recording().replace("| ", f"| PYTHONPATH={site.parent}:$PYTHONPATH ")
    run = login.run("run", "calibrate", *on("gpu-1"), "--remote-command", command, status=1)
    assert "another version of trainrate, 9.9" in failures(run)["gpu-1"]["message"]
    assert not (login.folder / "sent").read_text()


def test_64_hosts_without_trainrate_are_all_reached_through_one_jump_host(hosts, login):
    flags = ("--remote-command=absent/trainrate", "--dry-run")
    found = failures(login.run("run", "calibrate", *on("many-[01-64]"), *flags, status=1))
    assert len(found) == 64 and all("was not found" in f["message"] for f in found.values())
    assert "MaxStartups" not in (hosts.folder / "sshd-1.log").read_text()


def test_a_host_that_hangs_is_given_up_and_ctrl_c_does_not_wait_for_it(login):
    hanging = ("--remote-command", f"touch {login.folder}/hangs; cat >/dev/null; true")
    client = login.start("run", "calibrate", *on("gpu-1"), *hanging, "--start-timeout=1h")
    wait_until((login.folder / "hangs").exists)
    os.killpg(client.pid, signal.SIGINT)
    login.finish(client, 3)
    run = login.run("run", "calibrate", *on("gpu-1"), *hanging, "--start-timeout=1s", status=1)
    assert "--start-timeout" in failures(run)["gpu-1"]["message"]


def test_a_host_that_is_cut_off_fails_and_cleans_up_and_a_killed_server_blames_none(hosts, login):
    (login.folder / "suite.yaml").write_text(
        f"workloads:\n- {{workload: {ENDLESSLY[0]}, params: {{descendants: true}}}}\n"
    )
    client = login.start("run", "--suite=suite.yaml", *ENDLESSLY[1:3], *on("gpu-[1-3]"))
    login.await_training(client, 3)

    def on_host(address):
        return lambda process: address in process.environ().get("SSH_CONNECTION", "")

    (server,) = login.processes(lambda p: on_host("10.1.0.3")(p) and "--attached" in p.cmdline())
    server.kill()
    hosts("cut", 4, 1)
    try:
        wait_until(lambda: len(failures(login.saved())) == 2)
        wait_until(lambda: not login.processes(on_host("10.1.0.4")))
    finally:
        hosts("mend")
    os.killpg(client.pid, signal.SIGINT)
    run = login.finish(client, 1, 3)
    assert run["results"][0]["state"] == "STATE_CANCELLED"
    assert failures(run)["gpu-3"]["cause"] == "node_lost"
    assert list(verdicts(run).values()) == ["inconclusive", "inconclusive", "fail"]


def test_no_host_is_blamed_when_the_jump_host_goes_away(login):
    client = login.start("run", *ENDLESSLY, *on("gpu-[1-2]"))
    login.await_training(client, 2)
    for jump in login.processes(lambda process: process.cmdline()[-1:] == ["jump"]):
        jump.kill()
    run = login.finish(client, 1)
    assert all("No other host answers" in each["message"] for each in failures(run).values())
    assert set(verdicts(run).values()) == {"inconclusive"}


def test_servers_end_when_the_client_is_killed(login):
    client = login.start("run", *ENDLESSLY, *on("gpu-1"), "--remote-command", shlex.join(TRAINRATE))
    login.await_training(client, 1)
    assert len(login.leftovers()) > 5
    client.kill()
    client.wait()
