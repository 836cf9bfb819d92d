"""Finds, on a CPU, the operations that would make the host wait for a GPU."""

from contextlib import closing

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support import train_steps
from trainrate_services.workloads import builtin_workload

aten = torch.ops.aten
_WAITING = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten.is_nonzero}


def operations_of_a_step(name, **params):
    """Those of the second step, without the drawing of its batch, which is the host's work."""
    seen, train = [], builtin_workload(name).import_train()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
            seen.append(operation.overloadpacket)
            return operation(*arguments, **keywords or {})

    def watched(params, ctx):
        batches = ctx.batches
        ctx.batches = lambda source: iter([next(batches(source))] * 2)
        with closing(train(params, ctx)) as steps:
            yield next(steps)
            with Watch():
                step = next(steps)
            yield step

    train_steps(name, 2, train=watched, **params)
    return set(seen)


def assert_fused_and_never_waits(name, **params):
    operations = operations_of_a_step(name, **params)
    assert not operations & _WAITING
    assert {aten._fused_adamw_, aten._scaled_dot_product_flash_attention_for_cpu} <= operations
