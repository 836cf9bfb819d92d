"""`make up` in real containers, called with the real grpcurl and read by a real Prometheus."""

import json
import os
import shutil
import statistics
import subprocess
import urllib.parse
from contextlib import ExitStack

import pytest

from benchmarks import causes
from tests.e2e.containers import TAG, listed, serving
from tests.processes import DIRECT, REGRESSION, ROOT, run_json, two_cores, wait_until
from tests.support import assert_weights_of_one_process, fashion_mnist, sample, samples_root
from trainrate_services.workloads import workload_names

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(1800)]

PROJECT = f"trainrate-test-{os.getpid()}"
# A project and ports of its own, so that a stack that someone is using is left alone.
ENVIRONMENT = os.environ | {
    "COMPOSE_PROJECT_NAME": PROJECT,
    "COORDINATOR_PORT": "",
    "PROMETHEUS_PORT": "",
    "GRAFANA_PORT": "",
    "TRAINRATE_NODE": "test-node",
    "NO_GPU": "1",
    "TAG": TAG,
    "TRAINRATE_TOKEN": "",
}
GAUGE = "trainrate_throughput_items_per_second"


def call(*command):
    done = subprocess.run(command, cwd=ROOT, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def address(service, port):
    return call("docker", "compose", "port", service, str(port)).strip()


def start_grpcurl(target, method, request):
    command = ["grpcurl", "-plaintext", "-d", json.dumps(request), target, f"trainrate.v1.{method}"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def messages_of(process):
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    return json.loads("[" + output.replace("\n}\n{", "},{") + "]")


def result_of(process):
    (result,) = [m["event"]["result"] for m in messages_of(process) if "result" in m["event"]]
    assert result["state"] == "STATE_SUCCEEDED", result.get("failure")
    return result


def start_run(**request):
    return start_grpcurl(address("coordinator", 50050), "CoordinatorService/Run", request)


def prometheus(query):
    url = f"http://{address('prometheus', 9090)}/api/v1/query?query={urllib.parse.quote(query)}"
    with DIRECT.open(url) as response:
        return json.load(response)["data"]["result"]


def loss_fell(result):
    losses = [window["metrics"]["loss"] for window in result["windows"]]
    return statistics.fmean(losses[-2:]) < 0.9 * losses[0]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "it's my $data"
    shutil.copytree(fashion_mnist(), folder / "fashion-mnist")
    shutil.copytree(REGRESSION, folder / "regression")
    call("chmod", "-R", "u+w,a+rX", folder)
    return folder


@pytest.fixture(scope="module", autouse=True)
def announcement(data):
    try:
        yield call("make", "up", f"DATA={data}")
    finally:
        call("docker", "compose", "down", "--volumes", "--remove-orphans")


def test_make_up_says_how_to_use_it_and_its_line_works_as_typed(announcement):
    assert "CPU only" in announcement and "Prometheus: http://localhost:" in announcement
    no_registry = bool(os.environ.get("NO_REGISTRY"))
    assert ("Grafana is left out" if no_registry else "Grafana:    http://") in announcement
    line = announcement[announcement.index("grpcurl") :].partition("\n\n")[0]
    assert '"state": "STATE_SUCCEEDED"' in call("bash", "-c", line)


def test_containers_are_healthy_unprivileged_and_on_loopback():
    containers = json.loads(
        call("docker", "inspect", *call("docker", "compose", "ps", "-q").split())
    )
    assert len(containers) >= len(workload_names()) + 2
    for container in containers:
        # Docker itself asks only every ten minutes.
        call("docker", "exec", container["Id"], *container["Config"]["Healthcheck"]["Test"][1:])
        assert container["Config"]["User"] not in ("", "0", "root")
        published = [b for bs in container["NetworkSettings"]["Ports"].values() for b in bs or ()]
        assert {binding["HostIp"] for binding in published} == {"127.0.0.1"}
        assert not any(m["RW"] for m in container["Mounts"] if m["Destination"] == "/data")


def test_each_image_holds_only_the_packages_that_it_needs():
    program = "import importlib.util as u; print(*filter(u.find_spec, ['torch', 'ale_py', 'onnx']))"
    for service, expected in (("coordinator", ""), ("vae", "torch"), ("atari", "torch ale_py")):
        assert (
            call("docker", "compose", "exec", "-T", service, "python", "-c", program).strip()
            == expected
        )


def test_vae_trains_on_fashion_mnist_while_prometheus_shows_the_rate():
    wait_until(lambda: len(prometheus('up{job="workers"} == 1')) == len(workload_names()))
    options = {"data": "fashion-mnist", "duration": 10}
    run = start_run(workloads=["vae"], params={"batch_size": 64}, options=options)
    live = wait_until(lambda: prometheus(GAUGE) or run.poll() is not None)
    result = result_of(run)
    (series,) = live
    labels = {"workload": "vae", "node": "test-node", "device": "cpu", "unit": "images"}
    assert labels.items() <= series["metric"].items()
    assert float(series["value"][1]) > 0
    assert result["data"]["source"] == "/data/fashion-mnist" and loss_fell(result)
    wait_until(lambda: not prometheus(GAUGE))
    (last,) = wait_until(lambda: prometheus("trainrate_last_throughput_items_per_second"))
    assert float(last["value"][1]) == pytest.approx(result["rate"]["value"])


def test_word_lm_trains_on_wikitext_through_its_own_worker(data):
    shutil.copytree(sample("wikitext-2"), data / "wikitext-2")
    call("chmod", "-R", "u+w,a+rX", data)
    request = {"options": {"data": "wikitext-2", "max_count": 40_000}}
    result = result_of(start_grpcurl(address("word-lm", 50051), "WorkloadService/Run", request))
    assert (result["unit"], result["data"]["source"]) == ("tokens", "/data/wikitext-2")
    assert loss_fell(result)


def test_calibrate_reports_its_true_rate_within_1_percent():
    result = result_of(start_run(workloads=["calibrate"], options={"duration": 10}))
    assert result["rate"]["value"] == pytest.approx(100 / 0.01, rel=0.01)


def test_a_mistyped_name_is_an_invalid_argument():
    _, errors = start_run(workloads=["vae"], params={"batchsize": 1}).communicate()
    assert "InvalidArgument" in errors and "Did you mean 'batch_size'" in errors


def test_the_all_suite_passes(tmp_path):
    arguments = ["--suite", "all", "--preset", "tiny", "--duration", 0.2, "--warmup", 0]
    run = run_json(tmp_path, *arguments, "--target", address("coordinator", 50050))
    measured = [result["workload"] for result in run["results"] if result["rate"]["value"] > 0]
    links = ("all_reduce", "collectives", "fabric", "peer_copy")
    assert measured == [name for name in workload_names() if name not in links]
    assert all(f"{name} was left out" in " ".join(run["notices"]) for name in links)


@two_cores
def test_all_reduce_runs_in_its_container_given_two_devices():
    result = result_of(
        start_run(workloads=["all_reduce"], devices=["cpu:0", "cpu:1"], options={"duration": 0.2})
    )
    assert (result["unit"], len(result["devices"])) == ("bytes", 2)


@two_cores
def test_grpcurl_gets_an_acceptance_verdict_and_prometheus_its_checks():
    acceptance = {"burn_in": 4, "expect": {"kernel": "1.0"}}
    request = {"workloads": ["memory"], "devices": ["cpu:0", "cpu:1"], "options": {"duration": 1}}
    events = messages_of(start_run(**request, acceptance=acceptance, retests=0))
    finished = events[-1]["event"]["finished"]
    assert (finished["state"], finished["verdict"]) == ("STATE_SUCCEEDED", "fail")
    target = address("coordinator", 50050)
    (status,) = messages_of(start_grpcurl(target, "CoordinatorService/Status", {}))
    burnt = [r for r in status["run"]["results"] if r["name"].startswith("burn_in")]
    assert len(burnt) == 4 and all(result["proof"]["replayed_steps"] for result in burnt)
    (node,) = status["run"]["verdicts"]
    (failed,) = [check for check in node["checks"] if check["status"] == "fail"]
    assert failed["action"] == "fix_software"
    query = f'{{node="test-node", check="{failed["name"]}", status="fail"}}'
    assert wait_until(lambda: prometheus(query))


def in_container(image, *arguments, options=()):
    command = ["docker", "run", "--rm", "--network=none", "--workdir=/tmp", *options]
    done = subprocess.run([*command, image, "run", "--json", *arguments], capture_output=True)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)["results"][0]


@pytest.mark.parametrize(
    "command", ["atari", "babyai", "gpt", "ssd", "translator", "word-lm --export-onnx"]
)
def test_a_workload_without_its_extra_names_the_install_command(command):
    failure = in_container("trainrate/vae", *command.split(), "--device=cpu")["failure"]
    assert failure["cause"] == "missing_dependency"
    assert f"pip install 'trainrate[{command.split()[0]}]'" in failure["message"]


def test_compile_works_for_a_user_without_an_account_and_a_quota_sets_the_threads():
    arguments = ["polynomial", "--device=cpu", "--compile", "--duration=0.5"]
    result = in_container("trainrate/polynomial", *arguments, options=["--user=4711", "--cpus=1"])
    assert result["state"] == "STATE_SUCCEEDED", result["failure"]
    assert result["times"]["compile"] > 0 and result["software"]["threads"] == 1


def test_a_quota_on_the_container_is_named_as_the_cause():
    _, named = causes.run_in_container("trainrate/vae", "vae", ["--cpus=0.3"])
    assert named["cpu_quota"] == "throttled by the container's CPU quota"
    assert "data_wait" not in named


def test_a_small_dev_shm_is_named_with_its_remedy():
    arguments = ["loader", "--device=cpu", "--workers=2", "--batch-size=64", "--timeout=120"]
    failure = in_container("trainrate/loader", *arguments, options=["--shm-size=1m"])["failure"]
    assert "--shm-size" in failure["message"], failure


def test_ddp_across_two_containers_gives_the_weights_of_one_process(data, tmp_path):
    options = [f"--network={PROJECT}_default", f"--volume={data}:/data:ro"]
    with ExitStack() as stack:
        for node in "ab":
            name = f"{PROJECT}-{node}"
            stack.enter_context(serving(name, "trainrate/vae", "/data/regression", options=options))
        workers = [f"--worker={node}/regression={PROJECT}-{node}:50051" for node in "ab"]
        hub = serving(f"{PROJECT}-hub", "trainrate/coordinator", *workers, options=options)
        target = stack.enter_context(hub)
        arguments = ["--placement=together", "--save-checkpoints", "--max-count", 16 * 40]
        run = run_json(tmp_path, "regression", "--device=cpu", "--target", target, *arguments)
        (result,) = run["results"]
        call("docker", "cp", f"{PROJECT}-a:{result['files'][-1]}", tmp_path / "last.safetensors")
    assert result["node"] == "a,b"
    assert_weights_of_one_process(tmp_path / "last.safetensors", steps=40, batch_size=16)


def test_results_outlive_make_down_and_a_subset_starts():
    """After every test that needs the whole stack."""
    result = result_of(start_run(workloads=["calibrate"], options={"max_count": 500}))
    call("make", "down")
    assert not call("docker", "compose", "ps", "--all", "--quiet")
    call("make", "up", "WORKLOADS=vae word_lm")
    running = set(call("docker", "compose", "ps", "--services").split())
    assert running - {"grafana"} == {"coordinator", "prometheus", "vae", "word-lm"}
    target = address("coordinator", 50050)
    (status,) = messages_of(start_grpcurl(target, "CoordinatorService/Status", {}))
    assert status["run"]["results"] == [result]
    (listing,) = messages_of(start_grpcurl(target, "CoordinatorService/ListWorkloads", {}))
    assert [workload["name"] for workload in listing["workloads"]] == ["vae", "word_lm"]


def test_the_samples_train_from_where_they_lie():
    call("make", "up", "WORKLOADS=tagger text_classifier", f"DATA={samples_root() / 'data'}")
    for workload, dataset in (("tagger", "ud-english-ewt"), ("text_classifier", "ag_news_csv")):
        options = {"data": dataset, "max_count": 40_000, "sample_duration": 0.05}
        result = result_of(start_run(workloads=[workload], options=options))
        assert result["data"]["source"] == f"/data/{dataset}" and loss_fell(result)


def test_a_folder_of_the_users_own_is_built_run_and_scraped_and_goes_with_make_down(tmp_path):
    folder = shutil.copytree(REGRESSION, tmp_path / "my models/own_model")
    (folder / "requirements.txt").write_text("tabulate")
    (folder / "train.py").write_text("import tabulate\n" + (folder / "train.py").read_text())
    call("make", "up", f"WORKLOADS={listed('vae', folder)}")
    wait_until(lambda: prometheus('up{instance="own-model:9400"} == 1'))
    result = result_of(start_run(workloads=["own_model"], options={"max_count": 8000}))
    assert (result["workload"], result["node"]) == ("own_model", "test-node")
    assert wait_until(lambda: prometheus('trainrate_runs_total{instance="own-model:9400"} > 0'))
    assert (
        "CUDA_VISIBLE_DEVICES=" in call("docker", "exec", f"{PROJECT}-own-model-1", "env").split()
    )
    call("make", "down")
    assert not call("docker", "ps", "--all", "--quiet", f"--filter=name={PROJECT}-")
