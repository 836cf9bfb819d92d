"""The parameters that the harness adds to every workload that trains a model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trainrate.spec.params import param

FP8_PRECISIONS = ("fp8", "fp8_emulated")


@dataclass(frozen=True, kw_only=True)
class Training:
    """The harness's parameters. In a Spec or a Preset, it sets the workload's defaults for them."""

    precision: Literal["fp32", "tf32", "bf16", "fp16", "fp8", "fp8_emulated"] = param(
        "fp32",
        "fp32 turns TF32 off; bf16 and fp16 are automatic mixed precision (AMP); fp8 is bf16 with "
        "gpt's linear layers in float8; fp8_emulated only tests that code, on any device",
    )
    loss_scale: float = param(
        0.0, "Static loss scale; 0 scales dynamically", min=0, when={"precision": "fp16"}
    )
    compile: bool = param(False, "Run the models through torch.compile")
    fsdp: bool = param(
        False, "Shard a distributed job's weights, gradients and optimizer with FSDP2, not DDP"
    )
    activation_checkpointing: bool = param(
        False, "Recompute each block's activations in the backward pass, to save memory"
    )
    accumulation_steps: int = param(
        1, "Gradient accumulation: batches for each optimizer step", min=1
    )
    max_grad_norm: float = param(0.0, "Clip the gradients to this norm; 0 does not clip", min=0)
    lr_warmup_steps: int = param(0, "Steps over which the learning rate rises from zero", min=0)
    lr_schedule: Literal["constant", "step", "cosine", "polynomial", "plateau"] = param(
        "constant", "How the learning rate decays after its warm-up"
    )
    lr_decay_steps: int = param(
        10_000,
        "Steps between decays (step), or until it is zero (cosine, polynomial)",
        min=1,
        when={"lr_schedule": ("step", "cosine", "polynomial")},
    )
    lr_decay_factor: float = param(
        0.1,
        "What each decay multiplies the learning rate by",
        min=0,
        max=1,
        when={"lr_schedule": ("step", "plateau")},
    )
    lr_decay_power: float = param(
        1.0, "Power of the decay; 1 is linear", min=0, when={"lr_schedule": "polynomial"}
    )
    check_every: int = param(
        1000, "Steps between untimed validations, for a plateau and the best checkpoint", min=1
    )
    checkpoint: Path | None = param(None, "Start from the weights in this safetensors file")
