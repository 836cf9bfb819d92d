"""What only an accelerator can show. Without one these fail, as nothing has been shown."""

import pytest
import torch

from tests.processes import REGRESSION, run_json
from tests.support import assert_weights_of_one_process, train_steps
from trainrate.training import Step
from trainrate.training.devices import accelerator_names
from trainrate_services.workloads import builtin_workload, workload_names

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(3600)]

TRAINING = [name for name in workload_names() if builtin_workload(name).spec.training]


@pytest.fixture(autouse=True)
def on_gpu():
    assert accelerator_names(), "torch sees no accelerator on this machine"
    return {"devices": accelerator_names()[:1]}


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("name", TRAINING)
def test_every_workload_trains_and_evaluates(on_gpu, name, precision):
    trained = train_steps(name, 5, job=on_gpu | {"evaluate": True}, precision=precision)
    assert all(p.device.type != "cpu" for model in trained.models for p in model.parameters())
    assert trained.result.rate.value > 0


def test_fp32_is_not_tf32(on_gpu):
    def train(_, ctx):
        images, kernel = torch.randn(8, 256, 16, 16), torch.randn(256, 256, 3, 3)
        exact = torch.conv2d(images.double(), kernel.double())
        found = torch.conv2d(images.to(ctx.device), kernel.to(ctx.device)).cpu()
        while True:
            yield Step(1, {"error": (found - exact).norm() / exact.norm()})

    assert train_steps("polynomial", 1, job=on_gpu, train=train).series("error")[0] < 5e-5


def test_compiled_losses_agree_with_eager(on_gpu):
    eager, compiled = (train_steps("polynomial", 9, job=on_gpu, compile=c) for c in (False, True))
    assert compiled.series() == pytest.approx(eager.series(), rel=1e-3)


def test_the_classic_suite_passes_at_full_size_and_names_its_hardware(tmp_path):
    for result in run_json(tmp_path, "--suite=classic", "--duration=2")["results"]:
        assert result["preset"] != "tiny" and result["rate"]["value"] > 0
        assert result["devices"][0]["model"] and result["devices"][0]["memory_bytes"]
        assert bool(result["software"]["driver"]) == bool(torch.version.cuda)


@pytest.mark.parametrize("name", TRAINING)
def test_the_proof_repeats_and_counts_flops(on_gpu, name):
    first, second = (train_steps(name, 5, job=on_gpu, proof_steps=3).result for _ in range(2))
    assert first.proof.nondeterministic or first.proof == second.proof
    assert first.efficiency.flops_per_item > 0 and first.peak_memory.device_bytes > 0


def test_the_acceptance_suite_passes_with_telemetry_and_within_the_peak(tmp_path):
    for result in run_json(tmp_path, "--suite=acceptance")["results"]:
        assert result.get("efficiency", {}).get("peak_ratio", 0) < 1.05
        if torch.version.cuda:
            assert result["efficiency"]["joules_per_item"] > 0
            assert result["telemetry"]["devices"][0]["uuid"] == result["devices"][0]["uuid"]


def test_too_large_a_batch_is_out_of_memory_and_auto_finds_one_that_fits(on_gpu, tmp_path):
    arguments = ["scaling", "--device", *on_gpu["devices"], "--duration=1", "--model=resnet50"]
    (found,) = run_json(tmp_path / "auto", *arguments, "--batch-size=auto")["results"]
    double = f"--batch-size={2 * found['params']['batch_size']}"
    (failed,) = run_json(tmp_path / "double", *arguments, double, status=1)["results"]
    assert failed["failure"]["cause"] == "out_of_memory"


def test_ddp_gives_the_weights_of_one_process(on_gpu, tmp_path):
    if len(accelerator_names()) < 2:
        pytest.skip("needs two accelerators")
    pair = ",".join(accelerator_names()[:2])
    arguments = ["--device", pair, "--placement=together", "--save-checkpoints", "--max-count=640"]
    (result,) = run_json(tmp_path, REGRESSION, *arguments)["results"]
    assert_weights_of_one_process(result["files"][-1], steps=40, batch_size=16, job=on_gpu)
