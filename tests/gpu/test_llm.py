"""fp8, grouped experts, the chunked loss and tensor parallelism, with a GPU's own kernels."""

import pytest
import torch
from torch.nn import functional as F

from tests.processes import run_json, trainrate
from tests.support import train_steps
from trainrate.hardware.precisions import has_precision
from trainrate.training.determinism import PROOF_STEPS
from trainrate.training.devices import identify
from trainrate_services.workloads.gpt.loss import Softmax, linear_cross_entropy
from trainrate_services.workloads.gpt.train import train

pytestmark = pytest.mark.gpu
# Wide enough for fp8 kernels when it is split in two, and with an odd vocabulary.
MINI = {"model": "gpt2_mini", "sequence_length": 128, "lr": 1e-3, "precision": "bf16"}


@pytest.fixture
def fp8_gpu(gpus, on_gpu):
    if not has_precision(identify(gpus[0]), "fp8"):
        pytest.skip("needs a GPU with fp8")
    return on_gpu


@pytest.fixture
def pair(gpus):
    if len(gpus) < 2:
        pytest.skip("needs two accelerators")
    return [f"--device={','.join(gpus)}", "--placement=together"]


def test_planning_knows_whether_the_gpu_has_fp8(gpus):
    done = trainrate("run", "gpt", "--precision=fp8", f"--device={gpus[0]}", "--dry-run")
    dtype = torch.float8_e4m3fn
    if "gfx94" in identify(gpus[0]).architecture:
        dtype = torch.float8_e4m3fnuz
    try:
        ones, scale = torch.ones(16, 16, device=gpus[0]).to(dtype), torch.ones((), device=gpus[0])
        torch._scaled_mm(ones, ones.T, scale, scale, out_dtype=torch.bfloat16)
    except RuntimeError:
        assert done.returncode == 2 and "has no fp8 arithmetic" in done.stderr
    else:
        assert done.returncode == 0, done.stderr


def test_each_linear_layers_three_products_are_in_fp8(fp8_gpu, monkeypatch):
    products, scaled_mm = [], torch._scaled_mm

    def counted(*arguments, **options):
        products.append(arguments[0].dtype.itemsize)
        return scaled_mm(*arguments, **options)

    monkeypatch.setattr(torch, "_scaled_mm", counted)
    train_steps("gpt", 1, job=fp8_gpu, **MINI | {"precision": "fp8"})
    assert products == [1] * (4 * 4 * 3)


@pytest.mark.parametrize("compiled", [False, True])
def test_fp8_learns_as_bf16_does_and_is_replayed(fp8_gpu, compiled):
    job = fp8_gpu | {"replay": True, "evaluate": True}
    fp8, bf16 = (
        train_steps("gpt", 12, job=job, proof_steps=PROOF_STEPS, compile=compiled, **MINI | change)
        for change in ({"precision": "fp8"}, {})
    )
    assert fp8.change() < 0 and fp8.series() == pytest.approx(bf16.series(), rel=0.02)
    assert fp8.result.efficiency.flops_per_item == bf16.result.efficiency.flops_per_item
    assert fp8.result.proof.replayed_steps, fp8.result.warnings


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_the_chunked_loss_is_torchs_in_a_third_of_the_memory(gpus, half):
    torch.manual_seed(0)
    hidden = torch.randn(8192, 256, device=gpus[0], requires_grad=True)
    weight = (0.05 * torch.randn(50_257, 256, device=gpus[0])).requires_grad_()
    targets = torch.randint(50_257, (8192,), device=gpus[0])

    def run(loss_of):
        torch.accelerator.reset_peak_memory_stats()
        with torch.autocast(hidden.device.type, half):
            loss = loss_of()
        gradients = torch.autograd.grad(1024 * loss, [hidden, weight])
        return loss.item(), gradients, torch.accelerator.max_memory_allocated()

    ours = run(lambda: linear_cross_entropy(hidden, weight, targets, Softmax()))
    theirs = run(lambda: F.cross_entropy(F.linear(hidden, weight).float(), targets))
    assert ours[0] == pytest.approx(theirs[0], rel=1e-4) and ours[2] < theirs[2] / 3
    for found, expected in zip(ours[1], theirs[1], strict=True):
        assert (found - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("compiled", [False, True])
def test_a_mixture_learns_in_bf16_as_in_fp32_and_is_replayed(on_gpu, compiled):
    settings = {"model": "moe_tiny", "proof_steps": PROOF_STEPS, "job": on_gpu | {"replay": True}}
    exact = train_steps("gpt", 12, **settings)
    fast = train_steps(
        "gpt", 12, precision="bf16", compile=compiled, activation_checkpointing=True, **settings
    )
    assert fast.change() < 0 and fast.series() == pytest.approx(exact.series(), rel=0.03)
    efficiency = fast.result.efficiency
    assert efficiency.model_flops_per_item == exact.result.efficiency.flops_per_item
    assert efficiency.flops_per_item > efficiency.model_flops_per_item
    assert fast.result.proof.replayed_steps, fast.result.warnings


@pytest.mark.parametrize("model", ["llama_tiny", "moe_tiny"])
def test_a_step_never_syncs_with_the_host(gpus, on_gpu, model):
    if model == "moe_tiny" and not identify(gpus[0]).architecture.startswith(("sm_9", "sm_10")):
        pytest.skip("torch's grouped product syncs on all but Hopper and Blackwell")

    def watched(params, ctx):
        steps = train(params, ctx)
        yield next(steps)
        while True:
            torch.cuda.set_sync_debug_mode("error")
            try:
                step = next(steps)
            finally:
                torch.cuda.set_sync_debug_mode("default")
            yield step

    trained = train_steps("gpt", 4, job=on_gpu, train=watched, model=model, precision="bf16")
    assert len(trained.series()) == 4


@pytest.mark.parametrize(
    "changes", [{}, {"fsdp": True, "activation_checkpointing": True, "compile": True}], ids=str
)
def test_tensor_parallelism_gives_the_losses_of_one_gpu(gpus, on_gpu, pair, tmp_path, changes):
    fp8 = bool(changes) and has_precision(identify(gpus[0]), "fp8")
    params = MINI | changes | {"tensor_parallel": 2, "precision": "fp8" if fp8 else "bf16"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in params.items()]
    limits = ["--preset=tiny", f"--max-count={8 * 8 * 128}", "--evaluate"]
    (result,) = run_json(tmp_path, "gpt", *pair, *limits, *flags)["results"]
    alone = train_steps("gpt", 8, job=on_gpu | {"evaluate": True}, **MINI)
    assert sum(window["items"] for window in result["windows"]) == sum(alone.items)
    assert sum(window["steps"] for window in result["windows"]) == 8
    firsts = [window["metrics"]["loss"] for window in result["windows"][:PROOF_STEPS]]
    assert firsts == pytest.approx(alone.series()[:PROOF_STEPS], rel=0.005)
    expected = alone.result.quality["test_loss"]
    assert result["quality"]["test_loss"] == pytest.approx(expected, rel=0.02)
