"""Gives each node a Slurm job of its own. The plan rests on what Slurm lists, so none waits."""

import asyncio
import os
import shlex
import shutil
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from trainrate.errors import JobError, UsageError, unknown_name
from trainrate.hardware.advertised import advertised_gpus
from trainrate.hardware.devices import kind_of, only_cpus, parse_devices
from trainrate.results.fabric import is_fabric
from trainrate.results.place import DeviceId
from trainrate.results.runs import ENDED
from trainrate.timing.doubts import in_words
from trainrate.v1.result_pb2 import Device, NodeVerdict, Run
from trainrate.v1.workload_pb2 import DescribeRequest, DescribeResponse
from trainrate_services.coordinator.launchers import Nodes, Part, Unreachable
from trainrate_services.coordinator.launchers.attached.launcher import (
    AttachedLauncher,
    Setup,
    new_scratch,
)
from trainrate_services.coordinator.launchers.attached.server import Server
from trainrate_services.coordinator.launchers.slurm import causes, submission
from trainrate_services.coordinator.launchers.slurm.cluster import Cluster, SlurmError, seconds_of
from trainrate_services.coordinator.resume import check_same_devices
from trainrate_services.worker.attached import SILENCE_SECONDS, host_port

# A job that does not start this soon is reported, and then looked at less often.
_QUICK_START_SECONDS, _POLL_SECONDS = 15, 10
# A job shows how it ended only once its processes have gone, which KillWait may delay.
_COMPLETING_SECONDS = 45
_SERVER_START_SECONDS = 300
_REASON_CHARACTERS = 250


class SlurmLauncher(AttachedLauncher):
    queues = True
    _after_kill = "cut -d ';' -f 1 job-* | xargs scancel"
    _to_let_calls_through = "This machine must reach its NodeAddr on any TCP port; or use --ssh."

    def __init__(self, setup: Setup, partition: str, options: Sequence[str], drain: bool) -> None:
        """`options` are for sbatch."""
        if not shutil.which("sbatch"):
            raise UsageError("--slurm needs sbatch on the PATH. Run it on a login node.")
        super().__init__(setup)
        submission.check_options(options)
        self._allocation = os.environ.get("SLURM_JOB_ID", "")
        if self._allocation and (partition or options):
            raise UsageError(
                f"This runs within Slurm job {self._allocation}, and submits none. Leave out the "
                "options for sbatch, or unset SLURM_JOB_ID to submit jobs."
            )
        self._partition = partition or os.environ.get("SBATCH_PARTITION", "")
        self._options, self._drains = options, drain
        self._devices = parse_devices(setup.devices)
        self._cluster = Cluster(self._environment)
        #: As they were planned, since Slurm's own figures may change during the run.
        self._nodes = self._cluster.nodes
        self._run = Run()
        self._seconds = 0.0
        self._submitting = asyncio.Lock()
        self._is_closing = False
        #: The jobs that were submitted and not yet cancelled, by node.
        self._jobs: dict[str, str] = {}
        self._cancelled: list[str] = []
        self._waiting: set[str] = set()

    async def select(self, terms: Sequence[str]) -> Nodes:
        try:
            await self._cluster.read()
        except SlurmError as error:
            raise UsageError(f"Slurm does not answer. See whether sinfo works. ({error})") from None
        self._nodes = self._cluster.nodes
        held = await self._held_nodes()
        if not (terms or held):
            raise UsageError(
                "--slurm needs nodes. Name them, as in --nodes 'gpu-[01-64]', or run it within "
                "an allocation (salloc)."
            )
        nodes = await super().select(terms or held)
        for name in nodes:
            if name not in self._nodes:
                raise unknown_name("Slurm node", name, self._nodes)
            if held and name not in held:
                raise UsageError(
                    f"{name} is not in Slurm job {self._allocation}, within which this runs. "
                    "Leave it out, or unset SLURM_JOB_ID to submit jobs."
                )
            if not (held or submission.choose_partition(self._nodes[name], self._partition)):
                own = ", ".join(partition.name for partition in self._nodes[name].partitions)
                raise UsageError(
                    f"{name} is not in the partition {self._partition}, but in {own}. Correct "
                    "--partition, or leave it out."
                )
        if not held:
            await self._test_options([name for name in nodes if not self._problem(name)])
        return nodes

    async def describe(
        self, workload: str, node: str, request: DescribeRequest
    ) -> DescribeResponse:
        kind = "xpu" if self._devices and kind_of(self._devices[0]) == "xpu" else "cuda"
        gpus = advertised_gpus(kind, self._nodes[node].gpus, self._nodes[node].gpu_type)
        if request.list_devices and self._devices and not gpus:
            raise Unreachable(
                f"Slurm lists no GPU on {node}. Set Gres in slurm.conf, or use --ssh.",
                "unusable_device",
            )
        return await self._describe_here(workload, node, request, gpus or [Device(name="cpu")])

    def expect(self, run: Run) -> None:
        self._take_plan(run)
        if any(result.retest and result.state not in ENDED for result in run.results):
            return
        for notice in self._notices():
            self._setup.tell(f"Note: {notice}")

    def preview(self, run: Run) -> None:
        self._take_plan(run)
        run.notices.extend(self._notices())
        usable = (name for name in self._unfinished() if not self._problem(name))
        command = self._srun if self._allocation else self._sbatch
        run.submissions.extend(shlex.join(command(name)) for name in usable)

    async def release(self, part: Part) -> None:
        """A node that is done gives way to those that wait, as under a limit on a user's jobs."""
        node = part.request.node
        is_in_the_way = self._waiting and node in self._jobs and node not in self._losses
        # It would wait in vain for the fabric test, if a limit keeps the others from starting.
        waiting = (self._cluster.jobs.get(self._jobs.get(name, "")) for name in self._waiting)
        is_limited = any(job and job.reason.startswith(("Assoc", "QOS")) for job in waiting)
        if is_in_the_way and node not in self._unfinished(with_pairs=not is_limited):
            await self._stop(node)

    async def record_verdicts(self, verdicts: Sequence[NodeVerdict]) -> None:
        for each in (each for each in verdicts if self._drains and each.verdict == "fail"):
            why = " ".join(f"trainrate: fail, {each.action}: {' '.join(each.reasons)}".split())
            command = ["scontrol", "update", f"NodeName={each.node}", "State=DRAIN"]
            command.append(f"Reason={why[:_REASON_CHARACTERS].replace(chr(34), chr(39))}")
            try:
                await self._cluster.run(*command)
                notice = f"{each.node} was drained."
            except SlurmError as error:
                notice = (
                    f"{each.node} could not be drained ({error}). Ask an administrator of Slurm "
                    f"to run: {shlex.join(command)}"
                )
            self._run.notices.append(notice)
            self._setup.tell(notice)

    async def close(self) -> None:
        self._is_closing = True
        async with self._submitting:  # or a job might appear just behind its cancel
            await super().close()
        await self._completion(self._cancelled, _POLL_SECONDS)

    def _take_plan(self, run: Run) -> None:
        self._run = run
        self._seconds = submission.wanted_seconds(run, self._setup.start_seconds)

    async def _held_nodes(self) -> list[str]:
        if not self._allocation:
            return []
        job = self._cluster.jobs.get(self._allocation)
        if not job or job.state != "RUNNING":
            raise UsageError(
                f"SLURM_JOB_ID is {self._allocation}, which is no running job of yours. Unset it."
            )
        return (await self._cluster.run("scontrol", "show", "hostnames", job.nodes)).split()

    async def _test_options(self, names: Sequence[str]) -> None:
        """Any other refusal may concern that node alone, or pass."""
        for name in names[:1]:
            try:
                await self._cluster.run("sbatch", "--test-only", *self._sbatch(name)[1:])
            except SlurmError as error:
                if "allocation failure" not in str(error) or "invalid" in str(error).lower():
                    raise UsageError(
                        f"Slurm refuses the job. Check its options. ({error})"
                    ) from None

    def _notices(self) -> list[str]:
        names, needed = self._unfinished(), submission.needed_seconds(self._run)
        notices = [str(problem) for name in names if (problem := self._problem(name))]
        if self._allocation:
            limit = seconds_of(self._cluster.jobs[self._allocation].time_left)
        else:
            limit = min((self._longest(name) for name in names), default=needed)
            wait = in_words(self._setup.start_seconds)
            notices.append(f"A node whose job has not started in {wait} is given up.")
        if limit < needed and not submission.sets_time(self._options):
            notices.append(
                f"Slurm allows {in_words(limit)}, and this may take {in_words(needed)}. "
                "If it is cut short, go on with --resume."
            )
        return notices

    def _unfinished(self, *, with_pairs: bool = True) -> list[str]:
        results = (result for result in self._run.results if result.state not in ENDED)
        results = (result for result in results if with_pairs or not is_fabric(result))
        return list(dict.fromkeys(node for result in results for node in result.place.nodes))

    def _problem(self, name: str) -> JobError | None:
        """A node that drains still serves the allocation that it is in."""
        node = self._cluster.nodes.get(name, self._nodes[name])
        return (causes.node_loss if self._allocation else causes.node_problem)(name, node)

    def _longest(self, name: str) -> float:
        partition = submission.choose_partition(self._nodes[name], self._partition)
        assert partition
        return partition.max_seconds

    def _sbatch(self, name: str) -> list[str]:
        node = self._nodes[name]
        chosen = submission.choose_partition(node, self._partition)
        assert chosen
        seconds = min(max(self._seconds, 1), chosen.max_seconds)
        partition = self._partition or chosen.name
        return submission.sbatch_command(name, node, partition, seconds, self._options)

    def _srun(self, name: str) -> list[str]:
        script = self._script([sys.executable, "-P", "-m", "trainrate_services.cli"])
        return submission.srun_command(self._allocation or self._jobs[name], name, script)

    async def _launch(self, node: str) -> Server:
        if problem := self._problem(node):
            raise problem
        if not self._allocation:
            self._waiting.add(node)
            try:
                await self._submit(node)
                await self._await_start(node)
            finally:
                self._waiting.remove(node)
        host = await _resolve(self._cluster.nodes.get(node, self._nodes[node]).address)
        server = await self._spawn(node, self._srun(node), self._cluster.environment)
        seconds = max(self._setup.start_seconds, _SERVER_START_SECONDS)
        try:
            async with asyncio.timeout(seconds):
                await self._greet(server, new_scratch(), host)
        except TimeoutError:
            raise Unreachable(
                f"Its server did not start in {in_words(seconds)}. See whether `srun trainrate "
                f"--version` returns there. {server.errors}".strip(),
                inconclusive=True,
            ) from None
        server.address = host_port(host, server.greeting.port)
        await self._check(server)
        return server

    async def _submit(self, node: str) -> None:
        # sbatch itself writes the id, so the guard finds it whenever this process is killed.
        path = self._setup.private / f"job-{node}"
        async with self._submitting:
            if self._is_closing:
                raise asyncio.CancelledError
            try:
                with path.open("w") as file:
                    await self._cluster.run(*self._sbatch(node), stdout=file)
            except SlurmError as error:
                raise Unreachable(f"Slurm refuses its job: {error}", "unschedulable") from None
            self._jobs[node] = path.read_text().split()[-1].partition(";")[0]

    async def _await_start(self, node: str) -> None:
        its, began, is_told = self._jobs[node], time.monotonic(), False
        while True:
            await self._cluster.refresh()
            job, waited = self._cluster.jobs.get(its), time.monotonic() - began
            if job and job.state == "RUNNING":
                return
            if problem := await self._ending(node) or self._problem(node):
                raise problem
            state = f"{job.state.lower()} ({job.reason})" if job else "unknown to squeue"
            if waited > self._setup.start_seconds:
                raise Unreachable(
                    f"Slurm job {its} was still {state} after {in_words(waited)}, and was "
                    "cancelled. Wait longer with --start-timeout, or use a --reservation.",
                    "unschedulable",
                )
            if waited > _QUICK_START_SECONDS:
                if not is_told:
                    self._setup.tell(f"{node}: Slurm job {its} is {state}.")
                is_told = True
                await asyncio.sleep(-time.monotonic() % _POLL_SECONDS)  # all nodes ask together

    async def _check(self, server: Server) -> None:
        """Holds the node against the plan."""
        node = server.node
        request = DescribeRequest(list_devices=not only_cpus(self._devices))
        devices = (await self._describe_there(server, request)).devices
        if not request.list_devices:
            return
        gpus = [device for device in devices if not only_cpus([device.name])]
        results = [result for result in self._run.results if node in result.place.nodes]
        planned = (each.name for r in results for each in r.place.devices if each.node == node)
        needed = max((int(name.split(":")[1]) + 1 for name in planned if name != "cpu"), default=0)
        listed = self._nodes[node].gpus
        if mismatch := causes.gpu_mismatch(node, listed, server.greeting, gpus, needed):
            raise mismatch
        try:
            check_same_devices(results, {DeviceId(node, gpu.name): gpu.uuid for gpu in gpus})
        except UsageError as error:
            raise Unreachable(str(error), "unsupported") from None

    async def _explain(self, server: Server) -> JobError:
        await self._cluster.refresh()
        ending = await self._ending(server.node)
        await self._free(server.node)
        if ending or not server.fell_silent:
            return ending or await super()._explain(server)
        try:
            await self._cluster.run("scontrol", "show", "node", server.node)
        except SlurmError:
            message = "It stopped answering, and so did Slurm. Check this machine's network."
            return Unreachable(message, inconclusive=True)
        return Unreachable(
            f"It has not answered for {SILENCE_SECONDS} s, though Slurm has yet to mark it down. "
            "See whether it has crashed or lost its network.",
            "node_lost",
        )

    async def _ending(self, node: str) -> JobError | None:
        its = self._allocation or self._jobs[node]
        await self._completion([its], _COMPLETING_SECONDS)
        job = self._cluster.jobs.get(its)
        ending = job and causes.job_ending(job, node, self._cluster.nodes.get(node))
        return ending or causes.node_loss(node, self._cluster.nodes.get(node, self._nodes[node]))

    async def _completion(self, ids: Sequence[str], seconds: float) -> None:
        deadline, passing = time.monotonic() + seconds, ["COMPLETING"]
        passing += causes.ALIVE if self._is_closing else ()
        while time.monotonic() < deadline and any(
            job.state in passing for job in map(self._cluster.jobs.get, ids) if job
        ):
            await self._cluster.refresh()

    async def _free(self, node: str) -> None:
        await super()._free(node)
        if its := self._jobs.get(node):
            with suppress(SlurmError):  # then the job ends by itself, having no step
                await self._cluster.run("scancel", its)
            self._jobs.pop(node, None)
            self._cancelled.append(its)


async def _resolve(name: str) -> str:
    """Here, since on the node itself its name may stand for loopback."""
    try:
        found = await asyncio.get_running_loop().getaddrinfo(name, 0, type=socket.SOCK_STREAM)
    except OSError as error:
        message = f"Its address in Slurm, {name}, does not resolve here. Check NodeAddr. ({error})"
        raise Unreachable(message, inconclusive=True) from None
    return str(min(found, key=lambda each: each[0])[4][0])
