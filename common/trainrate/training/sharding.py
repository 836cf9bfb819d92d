"""FSDP2: each rank keeps a shard of the weights, their gradients and the optimizer's state."""

import functools
from typing import TYPE_CHECKING

import torch
from torch import nn

from trainrate.training.blocks import running_statistics
from trainrate.training.precision import HALF_TYPES

# Imported late, because jobs that shard nothing should not pay for it.
if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh


def device_mesh(device: torch.device, world_size: int, tensor_parallel: int) -> "DeviceMesh":
    """Neighbouring ranks, which have the fastest links, form the tensor-parallel groups."""
    from torch.distributed.device_mesh import init_device_mesh

    if tensor_parallel == 1:
        return init_device_mesh(device.type, (world_size,), mesh_dim_names=("dp",))
    shape = (world_size // tensor_parallel, tensor_parallel)
    return init_device_mesh(device.type, shape, mesh_dim_names=("dp", "tp"))


class Sharder:
    """Shards one model: first its blocks, then the model itself, which takes what is left."""

    def __init__(self, model: nn.Module, mesh: "DeviceMesh", precision: str) -> None:
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        # All-gather in half precision, unless batch norm needs weights of its buffers' dtype.
        half = None if running_statistics(model) else HALF_TYPES.get(precision)
        policy = MixedPrecisionPolicy(param_dtype=half, reduce_dtype=torch.float32)
        self._shard = functools.partial(fully_shard, mesh=mesh, mp_policy=policy)

    def shard(self, module: nn.Module) -> None:
        for weight in module.parameters():
            if not weight.is_contiguous():  # FSDP2 refuses channels_last
                weight.data = weight.data.contiguous()
        self._shard(module)


def adapt_optimizer(optimizer: torch.optim.Optimizer) -> None:
    """Unlike Adam's, SGD's fused kernel does not take sharded weights."""
    if isinstance(optimizer, torch.optim.SGD):
        for group in optimizer.param_groups:
            group["fused"] = None
        vars(optimizer).pop("_step_supports_amp_scaling", None)
