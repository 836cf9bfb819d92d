"""A step predicts the next token at every position of `batch_size` sequences, with transformers'
models, fused attention, fused AdamW and a chunked loss. Each prediction counts as one token. It
stresses large matrix multiplications, long attention and the softmax's memory traffic; with `fsdp`
or `tensor_parallel`, the interconnect too. Full training takes 16 bytes for each parameter, which
those two shard; no process then builds a whole model. The preset `llama_8b` is for eight 80 GB GPUs
together. [Language models](llm.md) covers fp8, mixtures of experts and parallelism.

[Data](data.md#formats-and-splits) has the layouts and splits. Pretrained weights bring their
tokenizer. Otherwise a byte-level BPE is trained on the training text, and the model keeps its full
vocabulary all the same. `perplexity` is for each token of that tokenizer, over held-out sequences
that do not overlap.

The shapes are GPT-2's (124M to 1.6B), from Radford et al. (2019), "Language Models are Unsupervised
Multitask Learners", Llama 3's (1B to 70B), from Grattafiori et al. (2024), "The Llama 3 Herd of
Models", arXiv:2407.21783, and the 3.2 release, and those of [four mixtures of
experts](llm.md#mixtures-of-experts). `gpt2_mini` is a small body under GPT-2's vocabulary.
Departures: the learning rate is constant, attention crosses document boundaries, and random weights
have no long-context RoPE scaling.
LoRA is from Hu et al. (2021), "LoRA: Low-Rank Adaptation of Large Language Models",
arXiv:2106.09685, but adapts every linear layer of the blocks, not only attention's query and value.
It keeps the frozen weights in the dtype of `precision`.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from trainrate.hardware.precisions import fp8_refusal, has_precision
from trainrate.spec import Goal, Launch, Preset, Spec, Training, param
from trainrate.spec.training import FP8_PRECISIONS
from trainrate_services.workloads._shared.pretrained_source import check_source

from .shapes import SHAPES, Model, Shape, check_split


@dataclass(frozen=True, kw_only=True)
class Params:
    model: Model = param(
        "gpt2", "The shape, with random weights", when={"hub_model": "", "weights": None}
    )
    hub_model: str = param("", "Start from this GPT-2 or Llama model of the Hugging Face hub")
    weights: Path | None = param(None, "Start from such a model's folder, with safetensors weights")
    batch_size: int = param(16, "Sequences per step on each device or tensor-parallel group", min=1)
    sequence_length: int = param(1024, "Tokens in each sequence", min=2)
    tensor_parallel: int = param(1, "Split each layer over this many devices", min=1)
    tuning: Literal["full", "lora"] = param("full", "Train every weight, or LoRA adapters")
    lora_rank: int = param(16, "Rank of each adapter", min=1, when={"tuning": "lora"})
    lora_alpha: int = param(
        32, "Adapters are scaled by this over their rank", min=1, when={"tuning": "lora"}
    )
    dropout: float = param(
        0.0, "Dropout probability; but for GPT-2, only of attention", min=0, max=1
    )
    lr: float = param(3e-4, "AdamW learning rate", min=0)
    weight_decay: float = param(0.1, "Weight decay, except of biases and norms", min=0)

    def __post_init__(self) -> None:
        check_source(self.weights, self.hub_model)
        if self.tuning == "lora" and self.tensor_parallel > 1:
            raise ValueError("tensor_parallel does not split LoRA's adapters. Use fsdp instead.")
        if not (shape := self.shape):
            return
        if self.sequence_length > (positions := shape.max_position_embeddings):
            raise ValueError(f"{self.model} needs a sequence_length of {positions} or less.")
        if shape.num_experts and self.tensor_parallel > 1:
            raise ValueError(f"tensor_parallel does not split {self.model}'s experts. Use fsdp.")
        if shape.num_experts and self.tuning == "lora":
            raise ValueError(f"LoRA does not adapt {self.model}'s experts. Use the tuning full.")

    @property
    def shape(self) -> Shape | None:
        """A pretrained model's is known only once the job has read it."""
        return None if self.weights or self.hub_model else SHAPES[self.model]


def check(params: Params, launch: Launch) -> None:
    assert launch.training
    precision = launch.training.precision
    if precision in FP8_PRECISIONS:
        _check_fp8(params, launch, precision)
    if params.shape:
        check_split(params.shape, params.tensor_parallel, precision)
    if params.tensor_parallel > 1:
        _check_world_size(params.tensor_parallel, launch, fsdp=launch.training.fsdp)


def _check_fp8(params: Params, launch: Launch, precision: str) -> None:
    for device in launch.devices if precision == "fp8" else ():
        if has_precision(device, "fp8") is False:
            raise ValueError(f"On {launch.node}, {fp8_refusal(device)}")
    if params.tuning == "lora":
        raise ValueError("fp8 is for training every weight. With LoRA, choose the precision bf16.")
    if params.sequence_length % 16:
        raise ValueError("fp8 needs a sequence_length that is a multiple of 16.")


def _check_world_size(size: int, launch: Launch, *, fsdp: bool) -> None:
    alone = launch.world_size == 1
    devices = len(launch.devices) if alone else launch.world_size
    if devices % size:
        example = ",".join(f"cpu:{number}" for number in range(size))
        on_cpu = launch.devices[0].name.startswith("cpu")
        raise ValueError(
            f"tensor_parallel {size} does not divide the job's {devices} "
            f"device{'s' * (devices > 1)}. Name a multiple of {size}"
            f"{f', such as --device {example}' * on_cpu}, with --placement together."
        )
    missing = ["--placement together"] * alone + ["--fsdp"] * (devices > size and not fsdp)
    if missing:
        groups = "one group" if devices == size else f"{devices // size} groups under FSDP2"
        raise ValueError(
            f"With tensor_parallel {size}, these {devices} devices train one model as {groups}. "
            f"Add {' '.join(missing)}."
        )


TRAINING = Training(precision="bf16", max_grad_norm=1.0)

SPEC = Spec[Params](
    Params,
    summary="Causal language model: GPT-2, Llama or a mixture of experts, in full or with LoRA",
    unit="tokens",
    revision=2,
    presets={
        "tiny": Preset(
            Params(model="gpt2_tiny", batch_size=8, sequence_length=64, lr=0.01),
            replace(TRAINING, precision="fp32"),
        ),
        "lora": Params(model="llama_1b", tuning="lora", batch_size=3),
        "llama_8b": Preset(
            Params(model="llama_8b", batch_size=2, sequence_length=4096, lr=1e-4),
            replace(TRAINING, fsdp=True, activation_checkpointing=True),
        ),
    },
    data="text files such as WikiText, or JSON Lines or Parquet with a `text` field",
    formats=("text",),
    training=TRAINING,
    quality=Goal("perplexity"),
    shardable=True,
    requires=lambda params: ["peft"] if params.tuning == "lora" else [],
    check=check,
)
