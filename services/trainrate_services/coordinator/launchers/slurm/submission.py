"""What is asked of Slurm: a batch job that holds a node, and a step in it for the server.

A step gives the server a stdin, and is the same in an allocation that the user holds.
"""

import math
import re
from collections.abc import Sequence

from trainrate.errors import UsageError
from trainrate.results.fabric import is_fabric
from trainrate.v1.result_pb2 import Result, Run, State
from trainrate_services.coordinator.durations import busiest_node, longest_measuring
from trainrate_services.coordinator.launchers.slurm.cluster import Node, Partition

_STEP = "trainrate-server"
# It ends when the step has gone or never came, as after a power cut of the login node.
_HOLD = (
    'sleep 120; while ! steps=$(squeue -h -s -j "$SLURM_JOB_ID" -o %j) '
    f'|| echo "$steps" | grep -q {_STEP}; do sleep 60; done'
)
_OWN = re.compile(r"-[wNFaWM]|--(nodelist|nodes|nodefile|array|wait|wrap|clusters?|requeue)(=|$)")
_USUAL_SETUP_SECONDS = 120


def check_options(options: Sequence[str]) -> None:
    for word in filter(_OWN.match, options):
        raise UsageError(
            f"Leave {word} out of --sbatch-options: trainrate submits one job for each of --nodes "
            "to this cluster, follows it, and never has it requeued."
        )


def sets_time(options: Sequence[str]) -> bool:
    return _has(options, "-t|--time(=|$)")


def choose_partition(node: Node, wanted: str) -> Partition | None:
    """Of those `wanted`, or of any: one that is up, and at best the default."""
    fitting = (p for p in node.partitions if not wanted or p.name in wanted.split(","))
    return max(fitting, key=lambda p: (p.is_up, p.is_default), default=None)


def needed_seconds(run: Run) -> int:
    """On the busiest node, if every job measures to its limit and is retested every time."""

    def seconds(results: list[Result]) -> int:
        return busiest_node(
            results, lambda job: min(longest_measuring(job) + _USUAL_SETUP_SECONDS, job.timeout)
        )

    queued = [result for result in run.results if result.state == State.STATE_QUEUED]
    # The fabric test retests its own suspects.
    retested = [r for r in run.results if not r.retest and not is_fabric(r)]
    return seconds(queued) + run.suite.retests * seconds(retested)


def wanted_seconds(run: Run, start_seconds: float) -> float:
    """With room for one job that hangs until its timeout, and for the node that starts last."""
    jobs = [result.options for result in run.results]
    hang = max(job.timeout - longest_measuring(job) for job in jobs)
    return needed_seconds(run) + hang + start_seconds


def sbatch_command(
    name: str, node: Node, partition: str, seconds: float, options: Sequence[str]
) -> list[str]:
    """Each default gives way to the user's `options` that match its key."""
    defaults = {
        "-J|--job-name": "--job-name=trainrate",
        "--exclusive|-s|--oversubscribe": "--exclusive",
        "--mem(=|$|-per)": "--mem=0",
        "-G|--gres(=|$)|--gpus": f"--gres=gpu:{node.gpus}" if node.gpus else "",
        "-p|--partition": f"--partition={partition}",
        "-o|--output": "--output=/dev/null",
    }
    return [
        *("sbatch", "--parsable", f"--nodelist={name}", "--nodes=1", "--no-requeue"),
        *(word for key, word in defaults.items() if word and not _has(options, key)),
        *([] if sets_time(options) else [f"--time={math.ceil(seconds / 60)}"]),
        *options,
        f"--wrap={_HOLD}",
    ]


def srun_command(job_id: str, name: str, script: str) -> list[str]:
    """The step gets all that the job has on the node, and the node's ulimits, such as memlock."""
    return [
        *("srun", f"--jobid={job_id}", f"--nodelist={name}", "--nodes=1", "--ntasks=1"),
        *("--overlap", "--cpu-bind=none", "--mpi=none", "--propagate=NONE", "--export=ALL"),
        *("--quiet", f"--job-name={_STEP}", "/bin/sh", "-c", script),
    ]


def _has(options: Sequence[str], pattern: str) -> bool:
    return any(re.match(pattern, word) for word in options)
