"""Megatron-LM's tensor parallelism through DTensor: two all-reduces a block in each direction."""

from typing import Any

from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, distribute_module
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

_COLUMNS = {
    "gpt2": ("attn.c_attn.*", "mlp.c_fc.*"),
    "llama": ("self_attn.[qkv]_proj", "mlp.gate_proj", "mlp.up_proj"),
}
_ROWS = {
    "gpt2": ("attn.c_proj.*", "mlp.c_proj.*"),
    "llama": ("self_attn.o_proj", "mlp.down_proj"),
}


def parallelize_block(block: Any, model_type: str, mesh: DeviceMesh) -> None:
    """Each rank gets some of the heads and a slice of the MLP."""
    plan: dict[str, Any] = {name: ColwiseParallel() for name in _COLUMNS[model_type]}
    plan |= {name: RowwiseParallel() for name in _ROWS[model_type]}
    parallelize_module(block, mesh, plan)
    _replicate_norms(block, mesh)
    if model_type == "gpt2":
        block.attn.split_size //= mesh.size()


def parallelize_embeddings(network: Any, mesh: DeviceMesh) -> None:
    """Each rank gets a part of the vocabulary, in the embedding and in the output layer."""
    embedding, head, base = network.get_input_embeddings(), network.lm_head, network.base_model
    is_tied = head.weight is embedding.weight
    parallelize_module(embedding, mesh, RowwiseParallel(input_layouts=Replicate()))
    if is_tied:
        head.weight = embedding.weight
    else:
        parallelize_module(head, mesh, ColwiseParallel())
    _replicate_norms(base, mesh)
    if positions := getattr(base, "wpe", None):
        distribute_module(positions, mesh, None, _as_replicated, lambda _, out, __: out.to_local())


def _replicate_norms(parent: nn.Module, mesh: DeviceMesh) -> None:
    """Their outputs stay DTensors, so that the layers after one share an all-reduce backward."""
    for child in parent.children():
        if type(child).__name__.endswith("Norm"):
            distribute_module(child, mesh, None, _as_replicated, _reducing_gradient)


def _as_replicated(_: nn.Module, inputs: Any, mesh: DeviceMesh) -> Any:
    return DTensor.from_local(inputs[0], mesh, [Replicate()], run_check=False)


def _reducing_gradient(_: nn.Module, output: Any, mesh: DeviceMesh) -> Any:
    return output.redistribute(mesh, [Replicate()])
