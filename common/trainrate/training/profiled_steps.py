"""`--profile`: takes a few more of a workload's steps, under the recorder."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import trainrate
from trainrate.profiling import TRACE_FILE
from trainrate.profiling.recorder import Recorder
from trainrate.profiling.summary import add_profile, mean_step
from trainrate.training.context import Step, TrainingState
from trainrate.training.job import Job
from trainrate.v1.result_pb2 import Result


def profile_steps(
    steps: Iterator[Step], job: Job, state: TrainingState, result: Result, accumulation_steps: int
) -> None:
    """Only rank 0 records. If a step fails, the worker falls back on the result before this."""
    path = Path(job.files, TRACE_FILE)
    recorder = Recorder(
        str(path) if job.rank == 0 else None,
        mean_step(result),
        harness=list(trainrate.__path__),
        period=accumulation_steps,
    )

    def next_batch(batches: Iterator[Any]) -> Any:
        with recorder.fetching():
            return next(batches)

    state.next_batch = next_batch
    with closing(recorder):
        for _ in steps:
            state.schedule.step += 1
            if recorder.step():
                break
    if job.rank == 0:
        known = len(result.warnings)
        add_profile(result, path, recorder.failure)
        state.warnings += result.warnings[known:]
        result.ClearField("files")  # the worker lists the job's folder
