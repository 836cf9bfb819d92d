"""The chart on a real cluster: real pods, under the chart's own RBAC and the restricted profile."""

import json
import os
import subprocess
from contextlib import contextmanager

import pytest

from tests.access.certificates import Authority
from tests.k8s.release import (
    POOL,
    RESOURCE,
    WORKERS,
    advertise,
    call,
    document_of,
    eventually,
    outcomes,
)
from tests.support import need

pytestmark = [pytest.mark.k8s, pytest.mark.timeout(900)]

PASSED, CANCELLED = "STATE_SUCCEEDED", "STATE_CANCELLED"
FAILED_OR_INCOMPLETE = (1, 3)


@contextmanager
def cordoned(node):
    call("kubectl", "cordon", node)
    try:
        yield
    finally:
        call("kubectl", "uncordon", node)


def dry_run(release, *arguments):
    return document_of(release.start("run", "calibrate", *arguments, "--dry-run"), 0, 1, 3)


def planned_failure(release, *arguments):
    """The second node's, once the coordinator has seen the change to it."""
    arguments = ("--nodes", release.nodes[1], *arguments)
    return eventually(lambda: dry_run(release, *arguments)["results"][0].get("failure"))


def test_a_suite_runs_on_both_nodes_and_labels_them_with_their_verdicts(release):
    suite = {"workloads": ["calibrate", "polynomial"], "options": {"duration": 3}}
    (path := release.folder / "suite.json").write_text(json.dumps(suite))
    process = release.start("run", "--suite", path, "--nodes", POOL)
    pods = eventually(lambda: len(pods := release.get("pods", WORKERS)) == 2 and pods)
    run = document_of(process, 0)

    assert not release.leftovers()
    for pod in pods:
        assert pod["spec"]["containers"][0]["resources"]["requests"][RESOURCE] == "2"
    rates = {(r["workload"], r["node"]): r["rate"]["value"] for r in run["results"]}
    assert rates.keys() == {(w, node) for w in suite["workloads"] for node in release.nodes}
    assert [verdict["node"] for verdict in run["verdicts"]] == release.nodes
    for verdict in run["verdicts"]:
        assert rates["calibrate", verdict["node"]] == pytest.approx(10_000, rel=0.1)
        labels = release.get("node", verdict["node"])["metadata"]["labels"]
        assert labels["trainrate/verdict"] == verdict["verdict"]


def test_accept_gives_each_node_a_verdict_and_an_action_from_its_own_readings(release):
    (order := release.folder / "order.yaml").write_text("kernel: '1.0'\n")
    flags = ("--nodes", POOL, "--expect", order, "--duration", 2, "--retests", 0)
    run = document_of(release.start("accept", "polynomial", *flags), 1)
    assert outcomes(run) == [PASSED] * 3
    *trained, across = run["results"]
    assert [nic["node"] for nic in across["fabric"]["nics"]] == release.nodes
    assert across["rate"]["value"] > 0 and not across["fabric"]["absent"]
    for result, verdict in zip(trained, run["verdicts"], strict=True):
        assert {reading["node"] for reading in result["health"]} == {verdict["node"]}
        assert result["proof"]["replayed_steps"] > 0
        (failed,) = [check for check in verdict["checks"] if check["status"] == "fail"]
        assert (verdict["verdict"], failed["action"]) == ("fail", "fix_software")
        labels = release.get("node", verdict["node"])["metadata"]["labels"]
        assert labels["trainrate/verdict"] == "fail"


def test_ddp_and_all_reduce_span_the_nodes(release):
    arguments = ("polynomial", "all_reduce", "--placement", "together", "--duration", 2)
    run = document_of(release.start("run", *arguments, "--nodes", POOL), 0)
    assert outcomes(run) == [PASSED, PASSED]
    for result in run["results"]:
        assert result["node"] == ",".join(release.nodes)
        assert len(result["devices"]) == 2
    losses = [window["metrics"]["loss"] for window in run["results"][0]["windows"]]
    assert losses[-1] < losses[0]


def test_planning_and_refusals_start_no_pod(release):
    plan = document_of(release.start("run", "--suite", "all", "--nodes", POOL, "--dry-run"), 0)
    assert {result["node"] for result in plan["results"]} >= set(release.nodes)
    for process, words in [
        (release.start("run", "calibrate", "--nodes", "pool=nowhere"), "No node matches"),
        (release.start("run", "calibrate", token="not-the-token"), "TRAINRATE_TOKEN"),
    ]:
        assert words in process.communicate()[1]
        assert process.returncode == 2
    assert not release.leftovers()


def test_an_evicted_pod_is_stated_and_the_other_node_goes_on(release):
    process, _ = release.start_training(10)
    name = release.worker_pod(release.nodes[1])["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    url = f"/api/v1/namespaces/{release.namespace}/pods/{name}/eviction"
    call("kubectl", "create", "--raw", url, "--filename=-", input=json.dumps(eviction))
    run = document_of(process, *FAILED_OR_INCOMPLETE)
    assert outcomes(run) == [PASSED, "evicted"]
    assert "EvictionByEvictionAPI" in run["results"][1]["failure"]["message"]
    assert not release.leftovers()


def test_a_cancel_returns_with_the_pods_gone(release):
    process, run_id = release.start_training(600)
    document_of(release.start("cancel", run_id), 0)
    assert not release.leftovers()
    assert outcomes(document_of(process, 3)) == [CANCELLED, CANCELLED]


def test_no_rank_starts_while_another_cannot_be_scheduled(release):
    holder = release.get("deployment", "trainrate")["spec"]["template"]["spec"]
    holder |= {"nodeName": release.nodes[1], "nodeSelector": {}, "volumes": []}
    (container,) = holder["containers"]
    holder["containers"] = [
        {key: container[key] for key in ("name", "image", "imagePullPolicy", "securityContext")}
        | {"command": ["sleep", "infinity"], "resources": {"limits": {RESOURCE: "1"}}}
    ]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "holder"}, "spec": holder}
    release.kubectl("create", "--filename=-", input=json.dumps(pod))
    try:
        arguments = ("polynomial", "--placement", "together", "--nodes", POOL)
        run = document_of(release.start("run", *arguments), *FAILED_OR_INCOMPLETE)
    finally:
        release.kubectl("delete", "pod", "holder", "--now")
    assert outcomes(run) == ["unschedulable"]
    assert release.nodes[1] in run["results"][0]["failure"]["message"]
    assert not run["results"][0].get("windows")
    assert not release.leftovers()


def test_a_users_own_workload_runs_on_a_cordoned_node_that_was_asked_for(release):
    first, second = release.nodes
    with cordoned(second):
        process = release.start("run", "regression", "--nodes", second, "--duration", 1)
        assert outcomes(document_of(process, 0)) == [PASSED]
        plan = dry_run(release)
    assert [result["node"] for result in plan["results"]] == [first]


def test_a_dry_run_explains_a_taint(release):
    call("kubectl", "taint", "node", release.nodes[1], "new=yes:NoSchedule")
    try:
        failure = planned_failure(release, "--device", "cpu")
    finally:
        call("kubectl", "taint", "node", release.nodes[1], "new-")
    assert failure["cause"] == "unschedulable" and "new=yes:NoSchedule" in failure["message"]


def test_a_node_with_no_gpu_left_fails_unless_it_offers_them_through_dra(release):
    first, second = release.nodes
    pool = {"name": second, "generation": 1, "resourceSliceCount": 1}
    offer = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": release.namespace},
        "spec": {"driver": "gpu.example.com", "nodeName": second, "pool": pool},
    }
    advertise(second, "0")
    try:
        assert planned_failure(release)["cause"] == "missing_device"
        run = document_of(release.start("run", "calibrate", "--duration", 1), 1)
        call("kubectl", "create", "--filename=-", input=json.dumps(offer))
        failure = planned_failure(release)
    finally:
        call("kubectl", "delete", "resourceslice", release.namespace, "--ignore-not-found")
        advertise(second, "2")
    assert [result["node"] for result in run["results"]] == [first, second]
    assert outcomes(run) == [PASSED, "missing_device"]
    assert release.get("node", second)["metadata"]["labels"]["trainrate/verdict"] == "fail"
    assert failure["cause"] == "unschedulable" and "only through DRA" in failure["message"]


def test_a_pod_that_the_quota_refuses_is_stated(release):
    release.kubectl("create", "quota", "none", f"--hard=requests.{RESOURCE}=0")
    try:
        process = release.start("run", "calibrate", "--nodes", release.nodes[1])
        run = document_of(process, *FAILED_OR_INCOMPLETE)
    finally:
        release.kubectl("delete", "quota", "none")
    assert outcomes(run) == ["unschedulable"]
    assert "exceeded quota" in run["results"][0]["failure"]["message"]


def test_a_missing_image_and_a_memory_kill_are_stated(release):
    glutton = {"workload": "polynomial", "params": {"batch_size": 200_000_000}}
    (path := release.folder / "doomed.json").write_text(json.dumps({"workloads": ["vae", glutton]}))
    process = release.start("run", "--suite", path, "--nodes", release.nodes[1])
    run = document_of(process, *FAILED_OR_INCOMPLETE)
    assert outcomes(run) == ["image_pull", "out_of_memory"]
    assert not release.leftovers()


KILL_THE_COORDINATOR = """
import psutil
(server,) = [p for p in psutil.process_iter() if p.cmdline()[-1:] == ["serve"]]
server.kill()
"""


def test_a_killed_coordinator_picks_up_its_jobs(release):
    _, run_id = release.start_training(15)
    jobs = {job["metadata"]["uid"] for job in release.get("jobs", WORKERS)}

    def coordinator():
        (pod,) = release.get("pods", "--selector=app.kubernetes.io/component=coordinator")
        return pod["status"]["containerStatuses"][0]

    # Its status is no guide: the command may die with the container.
    kill = ("exec", "deployment/trainrate", "--", "python", "-c", KILL_THE_COORDINATOR)
    subprocess.run(["kubectl", "--namespace", release.namespace, *kill])
    eventually(lambda: (status := coordinator())["restartCount"] and status["ready"])
    assert coordinator()["lastState"]["terminated"]["exitCode"] == 137
    assert {job["metadata"]["uid"] for job in release.get("jobs", WORKERS)} <= jobs
    release.connect()

    eventually(lambda: (status := release.latest()) and status.run.HasField("finished"))
    assert outcomes(document_of(release.start("status", run_id), 0)) == [PASSED, PASSED]
    assert not release.leftovers()


def test_the_gpus_come_free_if_the_coordinator_never_returns(release):
    _, run_id = release.start_training(5, release.nodes[1])
    release.kubectl("scale", "deployment/trainrate", "--replicas=0")
    try:
        eventually(lambda: release.worker_pod(release.nodes[1])["status"]["phase"] == "Succeeded")
        eventually(lambda: not release.leftovers())
    finally:
        release.kubectl("scale", "deployment/trainrate", "--replicas=1")
        release.connect()
    eventually(lambda: (status := release.latest()) and status.run.HasField("finished"))
    assert outcomes(document_of(release.start("status", run_id), *FAILED_OR_INCOMPLETE)) == ["lost"]


def test_a_node_that_is_cut_off_is_stated_and_the_other_goes_on(release):
    need({"K8S_CUT", "K8S_MEND"} <= os.environ.keys(), "K8S_CUT and K8S_MEND are not set")
    victim = release.nodes[1]
    process, _ = release.start_training(15)
    call("sh", "-c", os.environ["K8S_CUT"], "cut", victim)
    try:
        run = document_of(process, *FAILED_OR_INCOMPLETE)
        assert not release.get("jobs", WORKERS)
        later = document_of(release.start("run", "calibrate", "--nodes", victim), 1, 3)
    finally:
        call("sh", "-c", os.environ["K8S_MEND"], "mend", victim)
        eventually(lambda: not release.get("node", victim)["spec"].get("taints"))
    assert outcomes(run) == [PASSED, "node_lost"]
    assert outcomes(later) == ["node_lost"]


def test_the_nightly_check_makes_a_baseline_and_then_compares_with_it(release):
    def night(name):
        release.kubectl("create", "job", name, "--from=cronjob/trainrate-nightly")
        ended = eventually(lambda: release.get("job", name)["status"].get("conditions"))
        passed = ended[0]["type"] in ("SuccessCriteriaMet", "Complete")
        return passed, release.kubectl("logs", f"job/{name}")

    passed, log = night("first")
    assert passed and "no baseline yet" in log, log
    passed, log = night("second")
    assert "Against the baseline" in log and passed == ("PASS:" in log), log


def test_a_mistyped_patch_is_refused_before_the_release_changes(release):
    before = release.get("configmap", "trainrate")["data"]
    with pytest.raises(AssertionError, match="hostNetwrok"):
        release.install(patches={"worker": {"spec": {"hostNetwrok": True}}})
    assert release.get("configmap", "trainrate")["data"] == before


def test_patched_workers_meet_on_the_hosts_network_under_any_user_id(release):
    profile = "pod-security.kubernetes.io/enforce"
    # As OpenShift sets them: an id with no account, in the root group.
    spec = {"hostNetwork": True, "securityContext": {"runAsUser": 1000660000, "runAsGroup": None}}
    call("kubectl", "label", "namespace", release.namespace, f"{profile}=privileged", "--overwrite")
    try:
        release.install(patches={"worker": {"spec": spec}})
        arguments = ("polynomial", "--placement", "together", "--duration", 2, "--nodes", POOL)
        process = release.start("run", *arguments)
        pods = eventually(lambda: len(pods := release.get("pods", WORKERS)) == 2 and pods)
        run = document_of(process, 0)
    finally:
        call(
            "kubectl",
            "label",
            "namespace",
            release.namespace,
            f"{profile}=restricted",
            "--overwrite",
        )
    assert outcomes(run) == [PASSED]
    for pod in pods:
        assert pod["spec"]["hostNetwork"] and "runAsGroup" not in pod["spec"]["securityContext"]


def test_with_mutual_tls_only_a_caller_with_a_certificate_gets_a_run(release, monkeypatch):
    authority = Authority(release.folder / "authority")
    own = authority.issue("pod", "DNS:trainrate")
    files = zip(
        ("tls.crt", "tls.key", "ca.crt"), (*own.values(), authority.certificate), strict=True
    )
    release.kubectl(
        "create", "secret", "generic", "tls", *(f"--from-file={k}={v}" for k, v in files)
    )
    release.install("tls.existingSecret=tls", "tls.mutual=true")
    for name, value in (authority.trust | own | {"TRAINRATE_TLS_SERVER_NAME": "trainrate"}).items():
        monkeypatch.setenv(name, value)
    process = release.start("run", "calibrate", "--nodes", release.nodes[1], "--duration", 1)
    assert outcomes(document_of(process, 0)) == [PASSED]
    for name in own:
        monkeypatch.delenv(name)
    stranger = release.start("status")
    assert "TRAINRATE_TLS_CERT" in stranger.communicate()[1] and stranger.returncode == 2


def test_a_queued_job_waits_and_a_missing_gpu_is_no_cpu_run(release):
    token = release.token
    release.install("jobs.queue=team-a", "accelerator.device=cuda")
    assert release.token == token
    process = release.start("run", "calibrate", "--nodes", release.nodes[1])
    (job,) = eventually(lambda: release.get("jobs", WORKERS))
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "team-a"
    assert job["spec"]["template"]["spec"]["nodeSelector"]["trainrate-test"] == "new"
    assert job["spec"]["suspend"] and not release.get("pods", WORKERS)
    # This is how Kueue admits a Job.
    release.kubectl("patch", "job", job["metadata"]["name"], '--patch={"spec":{"suspend":false}}')
    run = document_of(process, *FAILED_OR_INCOMPLETE)
    assert [result["device"] for result in run["results"]] == ["cuda:0", "cuda:1"]
    assert outcomes(run) == ["unsupported", "unsupported"]


def test_uninstalling_takes_the_jobs_along_and_keeps_the_results(release):
    release.install("jobs.queue=team-a", "accelerator.device=cuda")
    release.start("run", "calibrate", "--nodes", POOL)
    eventually(lambda: len(release.get("jobs", WORKERS)) == 2)
    release.uninstall()
    eventually(lambda: not release.leftovers())
    assert release.get("persistentvolumeclaim", "trainrate-results")["status"]["phase"] == "Bound"
