"""gpt's chunked loss, experts, fp8 and refusals, in one process."""

import asyncio
from functools import partial
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM

from tests.support import train_steps
from tests.workloads.test_gpu_contract import watch_steps
from trainrate.errors import BadData, Unsupported, UsageError, WrongResult
from trainrate.hardware.devices import DeviceProbe
from trainrate.results.efficiency import add_peaks
from trainrate.results.runs import to_struct
from trainrate.training.blocks import materialize
from trainrate.training.replay import Replay
from trainrate.v1.result_pb2 import Device
from trainrate.v1.workload_pb2 import Team, WorkloadServiceRunRequest
from trainrate_services.worker.plan import Planner
from trainrate_services.workloads import builtin_workload
from trainrate_services.workloads.gpt import loss
from trainrate_services.workloads.gpt.model import LanguageModel, configuration
from trainrate_services.workloads.gpt.shapes import SHAPES
from trainrate_services.workloads.gpt.spec import Params

EMULATED = {"precision": "fp8_emulated"}


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 40), st.integers(2, 130), st.sampled_from([None, torch.bfloat16]))
def test_the_chunked_loss_and_its_gradients_are_torchs(tokens, classes, half):
    torch.manual_seed(tokens)
    hidden, weight = (torch.randn(rows, 8, requires_grad=True) for rows in (tokens, classes))
    targets = torch.randint(classes, (tokens,))
    with pytest.MonkeyPatch.context() as patch, torch.autocast("cpu", half, enabled=bool(half)):
        patch.setattr(loss, "FEWEST_LOGITS", 200)
        ours = loss.linear_cross_entropy(hidden, weight, targets, loss.Softmax())
        theirs = F.cross_entropy(F.linear(hidden, weight).float(), targets)
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-5)
    gradients = (torch.autograd.grad(3 * each, [hidden, weight]) for each in (ours, theirs))
    for found, expected in zip(*gradients, strict=True):
        assert (found - expected).norm() <= (0.01 if half else 1e-5) * expected.norm() + 1e-6


def test_the_loss_never_has_more_than_a_chunks_logits(monkeypatch):
    monkeypatch.setattr(loss, "FEWEST_LOGITS", 1)
    _, (work,) = watch_steps(monkeypatch, "gpt", 1, batch_size=6)
    operands = {shape for name, *shapes in work.shapes if "mm" in name for shape in shapes}
    rows = {min(shape) for shape in operands if 512 in shape}
    assert rows == {32, 6 * 64 // loss.MOST_CHUNKS}  # the weight's, and the logits'


@pytest.mark.parametrize("model_type", ["mixtral", "olmoe", "qwen3_moe"])
def test_grouped_experts_give_transformers_own_loss_and_gradients(model_type, monkeypatch):
    monkeypatch.setitem(SHAPES, "moe_tiny", SHAPES["moe_tiny"]._replace(model_type=model_type))
    params = Params(model="moe_tiny", sequence_length=8)
    torch.manual_seed(0)
    ours = LanguageModel(params, None, "fp32").eval()  # so without the balancing loss
    ours.network.config.initializer_range = 0.3
    materialize(ours, torch.device("cpu"), ours.initialize)
    theirs = AutoModelForCausalLM.from_config(
        configuration(params), attn_implementation="eager", experts_implementation="eager"
    )
    theirs.load_state_dict(ours.network.state_dict())
    for shape in [(3, 9), (1, 2)]:  # the second leaves experts without a token
        tokens = torch.randint(512, shape)
        losses = ours(tokens), theirs(tokens, labels=tokens).loss
        torch.testing.assert_close(*losses)
        sum(losses).backward()
        for name, weight in theirs.named_parameters():
            found = ours.network.get_parameter(name).grad
            torch.testing.assert_close(found, weight.grad, atol=1e-4, rtol=1e-4)


def test_the_balancing_loss_is_least_for_a_router_without_preferences():
    (network,) = train_steps("gpt", 1, model="moe_tiny").models
    tokens = torch.zeros(2, 9, dtype=torch.int64)

    def balancing():
        return (network.train()(tokens) - network.eval()(tokens)).item()

    routers = [block.mlp.gate.weight.detach() for block in network.blocks]
    torch._foreach_mul_(routers, 1000)
    assert balancing() == pytest.approx(0.01 * 4, rel=1e-3)
    torch._foreach_zero_(routers)
    assert balancing() == pytest.approx(0.01 * 2, rel=1e-3)


@pytest.mark.parametrize(
    ("model", "active"),
    [
        ("granite_1b_a400m", 428_658_688),
        ("olmoe_1b_7b", 1_282_017_280),
        ("qwen3_30b_a3b", 3_353_032_704),
        ("mixtral_8x7b", 12_879_925_248),
    ],
)
def test_each_mixture_has_its_active_parameters(model, active):
    network = LanguageModel(Params(model=model), None, "bf16")
    share = network.blocks[0].mlp.gate.top_k / len(network.blocks[0].mlp.gate.weight)
    sizes = [w.numel() * (share if "experts" in n else 1) for n, w in network.named_parameters()]
    assert sum(sizes) == active


def test_a_mixtures_step_never_waits_and_its_experts_run_in_bf16(monkeypatch):
    (first,), (work,) = watch_steps(monkeypatch, "gpt", 1, model="moe_tiny", precision="bf16")
    assert not work.waits and not work.mixed and work.shapes <= first.shapes
    assert "_grouped_mm" in work.operators and set(+work.flops) == {torch.bfloat16}


@pytest.mark.parametrize("params", [{}, {"model": "moe_tiny"}, EMULATED], ids=str)
def test_recomputing_changes_no_loss_and_replay_follows(params):
    plain, recomputed = (
        train_steps(
            "gpt", 3, proof_steps=2, job={"replay": on}, activation_checkpointing=on, **params
        )
        for on in (False, True)
    )
    assert plain.series() == recomputed.series()
    assert plain.result.proof.fingerprint == recomputed.result.proof.fingerprint
    assert recomputed.result.proof.replayed_steps


@pytest.mark.e2e
@pytest.mark.parametrize("params", [{}, {"model": "moe_tiny", "precision": "bf16"}], ids=str)
def test_all_blocks_compile_to_one_whole_graph_and_the_softmax_to_another(monkeypatch, params):
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend, fullgraph=True))
    train_steps("gpt", 2, compile=True, activation_checkpointing=True, **params)
    assert len(graphs) == 2


def test_mfu_counts_active_parameters_once_and_hfu_the_recomputation_too():
    result = train_steps(
        "gpt", 2, proof_steps=2, model="moe_tiny", activation_checkpointing=True
    ).result
    width, length, vocabulary = 32, 64, 512
    layer = 2 * width * (width + width // 2) + 4 * width + 2 * 3 * width * 48
    forward = 2 * (2 * layer + 2 * 2 * length * width)
    efficiency = result.efficiency
    assert efficiency.model_flops_per_item == 3 * (forward + 2 * width * vocabulary)
    assert efficiency.flops_per_item == efficiency.model_flops_per_item + forward

    result.devices[0].model, result.params["precision"] = "NVIDIA H200", "fp8"
    add_peaks([result])
    assert efficiency.peak_flops == 1979e12 and efficiency.hfu == efficiency.peak_ratio
    expected = result.rate.value * efficiency.model_flops_per_item / 1979e12
    assert efficiency.mfu == pytest.approx(expected) and efficiency.mfu < efficiency.hfu


@pytest.mark.parametrize("model", ["gpt2_tiny", "llama_tiny"])
def test_emulated_fp8_rounds_says_so_and_shares_its_checkpoints(model):
    saving = {"model": model, "job": {"save_checkpoints": True}, "proof_steps": 2}
    fp8, bf16 = (train_steps("gpt", 3, precision=p, **saving) for p in ("fp8_emulated", "bf16"))
    assert fp8.series() != bf16.series() and fp8.series() == pytest.approx(bf16.series(), rel=0.01)
    layers = [part for part in fp8.models[0].modules() if type(part).__name__ == "Float8Linear"]
    assert len(layers) == 2 * (4 if model == "gpt2_tiny" else 7)
    assert "nothing about the speed of fp8" in fp8.result.warnings[0]
    fp8.result.devices[0].model, fp8.result.params["precision"] = "NVIDIA H200", "fp8_emulated"
    add_peaks([fp8.result])
    assert not fp8.result.efficiency.HasField("mfu")
    for source, precision in ((fp8, "bf16"), (bf16, "fp8_emulated")):
        path = str(source.file("last.safetensors"))
        loaded = train_steps("gpt", 1, model=model, precision=precision, lr=0, checkpoint=path)
        assert loaded.weights_digest() == source.weights_digest()


def test_replay_sees_inside_fp8_layers_and_finds_a_wrong_product(monkeypatch):
    class Faulty(TorchDispatchMode):
        """Only where a float8 operand has just been widened, so within torchao's product."""

        widened = products = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            output = func(*args, **kwargs or {})
            if func.overloadpacket is torch.ops.aten.to and args[0].dtype.itemsize == 1:
                self.widened = True
            elif func is torch.ops.aten.mm.default and self.widened:
                self.widened, self.products = False, self.products + 1
                output.mul_(1.1 if self.products == 3 else 1)
            return output

    def twice_with_a_fault(*arguments, twice=Replay._twice):
        with Faulty():
            return twice(*arguments)

    monkeypatch.setattr(Replay, "_twice", twice_with_a_fault)
    with pytest.raises(WrongResult, match="that mm wrote"):
        train_steps("gpt", 2, proof_steps=1, job={"replay": True}, **EMULATED)


def test_fp8_is_refused_at_the_start_where_it_cannot_run():
    with pytest.raises(Unsupported, match="has no fp8 arithmetic"):
        train_steps("gpt", 1, precision="fp8")
    with pytest.raises(Unsupported, match="has no fp8 layers"):
        train_steps("vae", 1, **EMULATED)
    other = train_steps("gpt", 1, model="llama_tiny", job={"save_checkpoints": True})
    with pytest.raises(BadData, match="does not fit this model"):
        train_steps("gpt", 1, checkpoint=str(other.file("last.safetensors")), **EMULATED)


def plan(count, architecture="sm_90", together=True, **params):
    devices = [Device(name=f"cuda:{n}", architecture=architecture) for n in range(count)]
    planner = Planner(
        workload=builtin_workload("gpt"), node="a", probe=DeviceProbe(devices), state=Path()
    )
    request = WorkloadServiceRunRequest(params=to_struct(params), team=Team() if together else None)
    return asyncio.run(planner.plan(request))


@pytest.mark.parametrize("architecture", ["sm_89", "sm_90", "sm_120", "gfx942", None])
def test_fp8_is_planned_on_a_gpu_that_has_it_or_may(architecture):
    assert plan(8, architecture, precision="fp8", tensor_parallel=4, fsdp=True).is_distributed


@pytest.mark.parametrize(
    ("count", "changes", "words"),
    [
        (1, {"precision": "fp8", "architecture": "sm_86"}, "On a, cuda:0 has no fp8 arithmetic"),
        (1, {"precision": "fp8", "architecture": "gfx90a"}, "has no fp8 arithmetic"),
        (1, {"precision": "fp8", "tuning": "lora"}, "With LoRA, choose the precision bf16"),
        (1, {"precision": "fp8", "sequence_length": 100}, "a multiple of 16"),
        (8, {"tensor_parallel": 8}, "12 attention heads.* one of 1, 2, 3, 4, 6, 12."),
        (16, {"tensor_parallel": 16, "model": "llama_8b"}, "8 key-value heads"),
        (1, {"tensor_parallel": 2}, "does not divide the job's 1 device."),
        (6, {"tensor_parallel": 4, "fsdp": True}, "does not divide the job's 6 devices"),
        (2, {"tensor_parallel": 2, "together": False}, "one group. Add --placement together.$"),
        (8, {"tensor_parallel": 2, "together": False}, "Add --placement together --fsdp."),
        (4, {"tensor_parallel": 2}, "2 groups under FSDP2. Add --fsdp."),
    ],
)
def test_what_cannot_run_is_refused_at_planning(count, changes, words):
    with pytest.raises(UsageError, match=words):
        plan(count, **changes)
