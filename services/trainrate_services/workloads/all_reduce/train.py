from collections.abc import Iterator

from trainrate.training import Context, Step
from trainrate_services.workloads._shared.collectives import AllReduce, require_two_devices
from trainrate_services.workloads._shared.pacing import paced_steps

from .spec import Params


def train(params: Params, ctx: Context) -> Iterator[Step]:
    require_two_devices("all_reduce", ctx.world_size)
    all_reduce = AllReduce(params.mebibytes * 2**20, ctx)
    ctx.finisher(all_reduce.check)
    for _ in paced_steps(ctx):
        all_reduce.run()
        yield Step(all_reduce.bus_bytes / ctx.world_size)  # the harness adds up the ranks' items
