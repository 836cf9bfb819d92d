import asyncio
from pathlib import Path

import pytest

from tests.processes import run_json
from trainrate.errors import UsageError
from trainrate.hardware.devices import DeviceProbe
from trainrate.v1.coordinator_pb2 import CoordinatorServiceRunRequest
from trainrate.v1.request_pb2 import SuiteEntry
from trainrate.v1.result_pb2 import Device
from trainrate_services.coordinator.launchers.local import LocalLauncher
from trainrate_services.coordinator.runs import Runs
from trainrate_services.coordinator.sizes import fit
from trainrate_services.coordinator.store import Store
from trainrate_services.suites import builtin_suite

NAMES = [entry.name or entry.workload for entry in builtin_suite("llm").workloads]


def gpus(count, gib, architecture):
    return [
        Device(name=f"cuda:{n}", model="G", memory_bytes=gib * 2**30, architecture=architecture)
        for n in range(count)
    ]


def plan(devices, **request):
    """Each entry's model, and the notices."""
    launcher = LocalLauncher("a", Path())
    launcher._probe = DeviceProbe(devices)
    message = CoordinatorServiceRunRequest(suite="llm", params={"mebibytes": 1}, **request)
    run, _ = asyncio.run(Runs(launcher, Store(None)).plan(message))
    assert not any(result.failure.cause for result in run.results)
    models = {result.name: dict(result.params).get("model") for result in run.results}
    for name in NAMES:
        assert (name in models) != any(n.startswith(f"{name} was left out") for n in run.notices)
    return [models.get(name) for name in NAMES[:-1]], " ".join(run.notices)


L1, L8, GRANITE, OLMOE = "llama_1b", "llama_8b", "granite_1b_a400m", "olmoe_1b_7b"


@pytest.mark.parametrize(
    ("devices", "models", "words"),
    [
        (gpus(8, 139.8, "sm_90"), [L1, L1, GRANITE, L8, L8, "qwen3_30b_a3b", L8], ""),
        (gpus(8, 79.2, "sm_90"), [L1, L1, GRANITE, L8, L8, OLMOE, L8], ""),
        (gpus(8, 39.4, "sm_80"), [L1, None, GRANITE, L8, None, OLMOE, L8], "G does not have"),
        (
            gpus(3, 22, "sm_89"),
            ["gpt2_medium", "gpt2_medium", None, L1, L1, GRANITE, None],
            "needs a multiple of 2 devices, and has 3",
        ),
        (gpus(1, 7.6, "sm_86"), [None] * 7, "needs 11 GiB on each device, and has 7.6"),
        (gpus(4, 31.7, "sm_70"), [None] * 7, "it needs bf16"),
        (gpus(2, 0, None), ["gpt2", None, GRANITE, L1, None, GRANITE, L1], "its smallest size"),
    ],
    ids=["h200", "h100", "a100", "l4", "small", "v100", "unknown"],
)
def test_each_entry_gets_the_size_that_fits_or_a_notice(devices, models, words):
    found, notices = plan(devices)
    assert found == models and words in notices


def test_the_smallest_device_decides_and_a_named_preset_keeps_each_entrys_kind_of_model():
    mixed = [*gpus(1, 22, "sm_89"), *gpus(2, 80, "sm_90")[1:]]
    assert plan(mixed)[0][0] == "gpt2_medium"
    assert plan(mixed, preset="tiny")[0][:3] == ["llama_tiny", "llama_tiny", "moe_tiny"]
    assert plan(gpus(1, 80, "sm_90"), preset="standard")[0][:3] == [L1, L1, GRANITE]


def test_an_unknown_precision_is_refused():
    with pytest.raises(UsageError, match="needs_precision"):
        fit(SuiteEntry(needs_precision="fp9"), gpus(1, 80, "sm_90"), 1)


@pytest.mark.e2e
def test_it_runs_on_a_cpu(tmp_path):
    briefly = ["--max-count=1", "--warmup=0", f"--folder={tmp_path}"]
    run = run_json(tmp_path / "out", "--suite=llm", "--device=cpu", *briefly)
    assert [result["name"] for result in run["results"]] == ["dense", "moe", "checkpoint"]
    assert "dense_fp8 was left out" in str(run["notices"])
