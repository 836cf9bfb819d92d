"""The state that is saved: random numbers on the device, and their checksums."""

import torch
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

from trainrate.training import Context

TENSOR_MEBIBYTES, BLOCK_BYTES = 16, 4096


class State:
    def __init__(self, mebibytes: int, ctx: Context) -> None:
        generator = torch.Generator(ctx.device).manual_seed(ctx.rank_seed)
        sizes = (min(TENSOR_MEBIBYTES, left) for left in range(mebibytes, 0, -TENSOR_MEBIBYTES))
        shapes = ((size * 2**20 // BLOCK_BYTES, BLOCK_BYTES // 8) for size in sizes)
        self._shards = [torch.empty(each, dtype=torch.int64, device=ctx.device) for each in shapes]
        for shard in self._shards:  # which no file system can compress
            shard.random_(-(2**63), None, generator=generator)
        tensors = self._shards
        if ctx.world_size > 1:
            mesh = init_device_mesh(ctx.device.type, (ctx.world_size,))
            tensors = [DTensor.from_local(shard, mesh, [Shard(0)]) for shard in tensors]
        self.state_dict = {f"tensor{number}": tensor for number, tensor in enumerate(tensors)}

    def change(self) -> None:
        """Every number of it, so that an earlier state cannot pass for this one."""
        for shard in self._shards:
            shard.add_(1)

    def checksums(self) -> Tensor:
        """The sum of each block's words, modulo 2^64, which any one changed byte changes."""
        return torch.cat([shard.sum(1) for shard in self._shards])
