"""Works out, without a GPU, the memory on each device that each size of the `llm` suite needs.

Usage: python -m benchmarks.llm_memory

The figures are computed, not measured. The model's eager forward and backward pass runs at full
size through fake tensors, as in `acceptance_memory`, and the bytes that are alive at once are added
to the weights and AdamW's two states. Under FSDP2 those and the gradients are divided over the
fewest devices that the size allows, and what FSDP2 gathers is added. Tensor parallelism and fp8
are counted as bf16 under FSDP2, which keeps no less.
"""

import functools
import json
import sys

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from benchmarks.acceptance_memory import AsOnCuda, LiveBytes
from trainrate.results.runs import struct_values
from trainrate.spec.spec import resolve
from trainrate.training.blocks import apply_activation_checkpointing, materialize
from trainrate_services.suites import builtin_suite
from trainrate_services.workloads.gpt.model import LanguageModel
from trainrate_services.workloads.gpt.spec import SPEC

#: The rest is for the CUDA context, NCCL, the libraries' workspaces and the allocator's slack.
MOST_SHARE = 0.85


@functools.cache
def needed_bytes(changes: str, world_size: int) -> float:
    settings = resolve(SPEC, "standard", json.loads(changes))
    params, training, live = settings.params, settings.training, LiveBytes()
    assert training
    network = LanguageModel(params, None, "bf16")
    weights = sum(weight.numel() for weight in network.parameters())
    with FakeTensorMode(allow_non_fake_inputs=True):
        if training.fsdp:
            network.bfloat16()
        materialize(network, torch.device("cpu"), lambda _: None)
        for block in network.blocks if training.activation_checkpointing else ():
            apply_activation_checkpointing(block)
        for weight in network.parameters() if training.fsdp else ():  # it is reduce-scattered
            weight.register_post_accumulate_grad_hook(lambda own: setattr(own, "grad", None))
        tokens = torch.zeros(params.batch_size, params.sequence_length + 1, dtype=torch.int64)
        with live:
            with AsOnCuda(), torch.autocast("cpu", torch.bfloat16):
                loss = network(tokens)
            loss.backward()
    if not training.fsdp:
        return live.peak + 12 * weights
    layer = sum(weight.numel() for weight in network.blocks[0].parameters())
    root = weights - layer * len(network.blocks)
    # The root and two blocks, in bf16 and as the fp32 input of their reduce-scatter.
    return float(live.peak + 16 * weights / world_size + (2 + 4) * (root + 2 * layer))


def main() -> int:
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    missed = False
    for entry in builtin_suite("llm").workloads:
        for size in entry.sizes:
            changes = struct_values(entry.gpu_params) | struct_values(size.params)
            changes |= struct_values(entry.params) | {"precision": "bf16", "tensor_parallel": 1}
            world_size = max(1, entry.min_devices, size.min_devices)
            needed = needed_bytes(json.dumps(changes, sort_keys=True), world_size) / 2**30
            missed |= (over := needed > MOST_SHARE * size.min_memory_gib)
            print(
                f"{entry.name:<16}{changes['model']:<18}{needed:>6.1f} GiB of {world_size} × "
                f"{size.min_memory_gib}{'  MISSED' * over}",
                flush=True,
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
