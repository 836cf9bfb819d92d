"""Runs a workload's steps under the timer, and fills in a result."""

import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from trainrate.errors import Diverged, JobError, Unsupported
from trainrate.files.fingerprint import file_fingerprint, recipe_fingerprint
from trainrate.hardware.devices import only_cpus
from trainrate.spec import Training
from trainrate.spec.spec import resolve
from trainrate.spec.workload import Workload
from trainrate.timing.limits import Limits
from trainrate.timing.timer import Timer
from trainrate.training import devices
from trainrate.training.compile_watch import watch_compilation
from trainrate.training.context import Context, Step, TrainingState
from trainrate.training.determinism import PROOF_STEPS, DeterminismCheck
from trainrate.training.evaluator import Evaluator
from trainrate.training.job import Job, Link
from trainrate.training.metrics import RecentMetrics
from trainrate.training.precision import HALF_TYPES, set_precision
from trainrate.training.process_group import ProcessGroup
from trainrate.training.profiled_steps import profile_steps
from trainrate.training.replay import Replay
from trainrate.training.schedule import Schedule
from trainrate.v1.result_pb2 import Result

Train = Callable[[Any, Context], Iterator[Step]]
# In fewer steps, a healthy loss may not have begun to fall.
_STEPS_TO_LEARN = 100
# Up to this fraction of skipped steps is how a dynamic loss scale finds its level.
_MAX_SKIPPED_FRACTION = 0.1


class Measurement:
    """One job in this process. `result` holds what is known so far, even after a failure."""

    def __init__(
        self,
        workload: Workload,
        job: Job,
        link: Link,
        clock: Callable[[], float] = time.perf_counter,
        result: Result | None = None,
        began: float | None = None,
        proof_steps: int = PROOF_STEPS,
    ) -> None:
        """`began` is when the process did, on `clock`: importing torch is set-up too."""
        self._began = clock() if began is None else began
        self.result = Result() if result is None else result
        self._workload = workload
        self._job = job
        self._link = link
        self._clock = clock
        self._proof_steps = proof_steps
        self._first_metrics: list[dict[str, float]] = []
        self._recent = RecentMetrics(on_cpu=only_cpus(job.devices))
        settings = resolve(workload.spec, job.preset, job.params)
        self._params = settings.params
        self._training = settings.training or Training()
        self._state = TrainingState(Schedule(self._training), proof_steps)

    def run(self, train: Train) -> None:
        job, state = self._job, self._state
        self._set_up()
        burn_in = self._timer.limits.burn_in
        evaluator = Evaluator(
            job, self._workload.spec, self._training, self._ctx, state, self._group
        )
        with ExitStack() as stack:
            if self._training.compile:
                stack.enter_context(watch_compilation(self._timer, self.result.times))
            steps = train(self._params, self._ctx)
            if not isinstance(steps, Iterator):
                raise JobError("train() must be a generator that yields a Step after each step.")
            stack.callback(getattr(steps, "close", lambda: None))
            self._take_first_steps(steps)
            with self._replay.throughout(steps) if burn_in else nullcontext(steps) as timed:
                self._measure(timed, evaluator)
                self._summarize()
                self._keep_load(timed)
            quality = evaluator.finish(self.result.metrics)
            metrics = evaluator.run_finishers(self.result)
            self.result.metrics.update(self._finite(metrics, "The metric"))
            if job.replay and not burn_in:  # last, so that its steps change no other figure
                self._replay.briefly(steps)
            self.result.quality.update(self._finite(quality, "The evaluation metric"))
            if job.profile:
                self._profile(steps)
        self.result.warnings[:] = state.warnings
        if self._group:
            self._group.barrier()  # a rank that left early would look dead to the others

    def _set_up(self) -> None:
        job, result = self._job, self.result
        used = [devices.torch_device(name) for name in job.devices]
        devices.select(used[0])
        torch.set_num_threads(job.threads)
        result.devices.extend(devices.identify(name) for name in job.devices)
        result.software.CopyFrom(devices.software())
        result.data.source = job.data or "synthetic"
        result.data.fingerprint = (
            file_fingerprint(Path(job.data))
            if job.data
            else recipe_fingerprint(self._workload.name, self._workload.spec.revision, job.seed)
        )
        self._state.warnings += set_precision(self._training.precision, used[0])
        self._group = ProcessGroup(job, used[0]) if job.world_size > 1 else None
        self._timer = Timer(
            Limits(**job.limits),
            first_steps=self._proof_steps + 1,
            clock=self._clock,
            synchronize=lambda: devices.synchronize(used),
            merge=self._group.merge if self._group else None,
        )
        self._ctx = Context(job, self._training, self._timer, self._state)
        self._replay = Replay(
            job,
            self._ctx,
            self._state,
            self._group,
            result,
            elapsed=lambda: self._clock() - self._began,
        )
        _seed(job.seed)

    def _take_first_steps(self, steps: Iterator[Step]) -> None:
        """The determinism check's, and then one for each shape, which compiles and autotunes."""
        check = DeterminismCheck(
            self._state.models, self._ctx.warn, compiles=self._training.compile
        )

        def start_training() -> None:
            if self._proof_steps:
                check.start()
            self._end_set_up()

        self._end_set_up()
        self._state.on_training_start = start_training
        with check.deterministic():
            while len(self._timer.windows) < self._proof_steps and (step := self._step(steps)):
                with self._timer.paused():
                    check.add(step)
        check.fill(self.result)
        self._replay.note_memory()  # of eager, deterministic steps, as its own will be
        self.result.times.proof = sum(window.seconds for window in self._timer.windows)
        while self._step(steps) and self._state.schedule.step < self._timer.first_steps:
            pass
        self._check_precision(check)
        if self._timer.progress < 1:  # so far the peak holds the autotuner's workspace
            devices.reset_peak_memory(self._ctx.devices)
        with self._timer.paused():
            self._link.wait_for_start()

    def _step(self, steps: Iterator[Step]) -> Step | None:
        """One step in a window of its own; None if the run is over."""
        schedule = self._state.schedule
        if self._timer.progress >= 1:
            return None
        step = next(steps, None)
        if step is None and schedule.step:
            return None
        if not isinstance(step, Step):
            raise JobError(f"train() must yield a Step after each step, and gave {step!r}.")
        if schedule.step == 0:
            self._state.on_training_start = None
            self._timer.first_steps = self._proof_steps + self._state.shapes
            if self._job.data and not self._state.data_was_read:
                raise Unsupported("The workload never read ctx.data. Run it without a dataset.")
            if self._job.rank > 0:
                _seed(self._ctx.rank_seed)  # the same model and data, but its own dropout and noise
        schedule.step += 1
        self._recent.append(step.metrics)
        self._timer.add_step(step.items)
        metrics = self._close_window(1)
        if schedule.step <= self._proof_steps + 1:
            self._first_metrics.append(metrics)
        return step

    def _check_precision(self, check: DeterminismCheck) -> None:
        """Or the result would name a precision that played no part in it."""
        precision = self._training.precision
        dtype = HALF_TYPES.get(precision)
        if dtype and not self._state.precision_was_used and not check.saw(dtype):
            raise Unsupported(
                f"The workload does not run in {precision}. Wrap its forward pass in "
                "ctx.autocast(), or use fp32."
            )

    def _measure(self, steps: Iterator[Step], evaluator: Evaluator) -> None:
        timer, schedule = self._timer, self._state.schedule
        add_step, remember = timer.add_step, self._recent.append
        closed_at = schedule.step
        check_at = max(evaluator.interval, closed_at + 1)
        if timer.progress >= 1:
            return
        for step in steps:
            schedule.step += 1
            remember(step.metrics)
            if add_step(step.items) or schedule.step >= check_at:
                metrics = self._close_window(schedule.step - closed_at)
                closed_at = schedule.step
                if timer.progress >= 1:
                    return
                if schedule.step >= check_at:
                    check_at += evaluator.interval
                    with timer.paused():
                        evaluator.check(metrics)
        if schedule.step > closed_at:
            self._close_window(schedule.step - closed_at)

    def _close_window(self, steps: int) -> dict[str, float]:
        read_means = self._recent.queue_means(steps)
        window = self._timer.close_window()
        means = read_means()
        window.metrics.update(self._finite(means, "The metric"))
        self._link.report(window, self._timer.progress)
        for name, value in means.items():
            if name.endswith("loss") and not math.isfinite(value):
                raise Diverged(
                    f"The {name} is {value} by step {self._state.schedule.step}. Lower the "
                    "learning rate or use a wider precision; if neither helps, suspect the device."
                )
        return dict(window.metrics)

    def _summarize(self) -> None:
        result, state = self.result, self._state
        result.MergeFrom(self._timer.result())
        if not 0 < result.rate.value < math.inf:
            raise JobError("The steps counted no items. Each Step must say how many it processed.")
        read_means = self._recent.queue_means(max(1, state.schedule.step // 4))
        devices.synchronize(self._ctx.devices)
        result.metrics.update(self._finite(read_means(), "The metric"))
        result.peak_memory.CopyFrom(devices.peak_memory(self._ctx.devices))
        state.warnings += result.warnings
        self._check_learning()
        if self._group:
            self._group.record_transports(result, self._ctx.warn)
        if self._training.precision == "fp16":
            self._count_skipped_steps()
        result.warnings[:] = state.warnings

    def _check_learning(self) -> None:
        goal, steps = self._workload.spec.learns, self._state.schedule.step
        # A return may stay level for long, and trained weights may have no further to go.
        if not goal or goal.higher_is_better or self._training.checkpoint:
            return
        firsts = [metrics[goal.metric] for metrics in self._first_metrics if goal.metric in metrics]
        last = self.result.metrics.get(goal.metric)
        if steps >= _STEPS_TO_LEARN and firsts and last and last >= (first := fmean(firsts)):
            self._ctx.warn(
                f"The {goal.metric} did not fall in {steps} steps: from {first:.4g} to {last:.4g}. "
                "Check the learning rate and the data; if they are right, suspect the device."
            )

    def _count_skipped_steps(self) -> None:
        skipped = int(sum(updater.skipped for updater in self._state.updaters.values()))
        self.result.skipped_steps = skipped
        if skipped > _MAX_SKIPPED_FRACTION * self._state.schedule.step:
            self._ctx.warn(
                f"The loss scaler skipped {skipped} optimizer steps in "
                f"{self._state.schedule.step}, which does less work. Set a lower loss_scale."
            )

    def _keep_load(self, steps: Iterator[Step]) -> None:
        """Keep the load on, so that devices still being measured do not get a quieter machine."""
        self._link.announce_measured()
        while self._job.has_peers and not self._link.all_measured() and next(steps, None):
            self._state.schedule.step += 1

    def _profile(self, steps: Iterator[Step]) -> None:
        self.result.warnings[:] = self._state.warnings
        self._link.announce_profiling()
        if self._group:
            self._group.barrier()  # so that no rank's failure here takes another's result
        profile_steps(steps, self._job, self._state, self.result, self._training.accumulation_steps)
        if self.result.HasField("profile") and self._workload.spec.kind != "training":
            self.result.profile.ClearField("advice")  # a probe syncs and waits by design

    def _end_set_up(self) -> None:
        self._timer.restart_window()
        self.result.times.setup = self._clock() - self._began

    def _finite(self, metrics: dict[str, float], kind: str) -> dict[str, float]:
        for name, value in metrics.items():
            if not math.isfinite(value):
                self._ctx.warn(f"{kind} {name} was {value}, and is left out.")
        return {name: value for name, value in metrics.items() if math.isfinite(value)}


def _seed(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
