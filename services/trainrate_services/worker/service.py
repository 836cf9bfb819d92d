"""`WorkloadService`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from trainrate.errors import UsageError
from trainrate.results.runs import ENDED
from trainrate.rpc.capacity import Watchers, check_request_id
from trainrate.rpc.transport import RpcContext, serving
from trainrate.v1 import workload_pb2 as pb
from trainrate.v1 import workload_pb2_grpc as rpc
from trainrate_services.worker.fabric_steps import NoSteps
from trainrate_services.worker.jobs import Jobs
from trainrate_services.worker.lease import check_lease


class WorkloadService(rpc.WorkloadServiceServicer):
    def __init__(self, jobs: Jobs, watchers: Watchers) -> None:
        self._jobs = jobs
        self._watchers = watchers

    async def Describe(
        self, request: pb.DescribeRequest, context: RpcContext
    ) -> pb.DescribeResponse:
        return await self._jobs.planners.describe(request)

    async def Run(
        self, request: pb.WorkloadServiceRunRequest, context: RpcContext
    ) -> AsyncIterator[pb.WorkloadServiceRunResponse]:
        self._watchers.admit(context)
        check_request_id(request.request_id)
        check_lease(request.lease_seconds)
        accepted = await self._jobs.accept(request)
        accepted.lease.grant(request.lease_seconds, context)
        async for event in accepted.live.events(request.progress_interval):
            port = accepted.rendezvous_port if event.HasField("accepted") else 0
            yield pb.WorkloadServiceRunResponse(event=event, rendezvous_port=port)

    async def Status(
        self, request: pb.WorkloadServiceStatusRequest, context: RpcContext
    ) -> pb.WorkloadServiceStatusResponse:
        accepted = self._jobs.find(request.run_id)
        accepted.lease.renew()
        live = accepted.live
        return pb.WorkloadServiceStatusResponse(
            run=live.snapshot(), progress=live.progress.values()
        )

    async def Watch(
        self, request: pb.WorkloadServiceWatchRequest, context: RpcContext
    ) -> AsyncIterator[pb.WorkloadServiceWatchResponse]:
        self._watchers.admit(context)
        check_lease(request.lease_seconds)
        accepted = self._jobs.find(request.run_id)
        accepted.lease.grant(request.lease_seconds, context)
        async for event in accepted.live.events(request.progress_interval):
            yield pb.WorkloadServiceWatchResponse(event=event)

    async def Cancel(
        self, request: pb.WorkloadServiceCancelRequest, context: RpcContext
    ) -> pb.WorkloadServiceCancelResponse:
        if not request.run_id:
            raise UsageError("Name the job to cancel in run_id.")
        live = self._jobs.find(request.run_id).live
        return pb.WorkloadServiceCancelResponse(run=await live.cancel())

    async def FabricStep(
        self, request: pb.FabricStepRequest, context: RpcContext
    ) -> pb.FabricStepResponse:
        job = self._jobs.find(request.run_id)
        if job.live.run.state in ENDED or job.live.run.results[0].placement != "pairs":
            raise NoSteps
        return await job.steps.take(request)


@asynccontextmanager
async def serving_worker(jobs: Jobs, address: str) -> AsyncIterator[int]:
    if not address.startswith("unix:"):
        jobs.host = address.rpartition(":")[0].strip("[]")
    register = partial(rpc.add_WorkloadServiceServicer_to_server, WorkloadService(jobs, Watchers()))
    async with serving(
        address, pb.DESCRIPTOR.services_by_name["WorkloadService"], register
    ) as port:
        try:
            yield port
        finally:
            await jobs.stop()
