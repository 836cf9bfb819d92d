"""Replay: takes a step, restores the state from before it, takes it again and compares the bits."""

import copy
import gc
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from trainrate.errors import Diverged, JobError, Unsupported, WrongResult
from trainrate.results.failures import OUT_OF_MEMORY
from trainrate.training import devices
from trainrate.training.context import Context, Step, TrainingState
from trainrate.training.determinism import deterministic_algorithms, eager
from trainrate.training.job import Job
from trainrate.training.process_group import ProcessGroup
from trainrate.training.saved_state import Restore, SavedState, save_random
from trainrate.training.takes import Take, first_difference
from trainrate.v1.result_pb2 import Result

#: After a measurement: at least one step, and no more than fit into this share of the job's time.
MOST_STEPS, TIME_SHARE = 5, 0.01
#: A burn-in's later steps all start from the same weights, so that it cannot diverge or overfit.
ADVANCING_STEPS = 1000
#: A burn-in ends if none of its first steps could be replayed.
STEPS_TO_GIVE_UP = 50
_DEVICE_LIBRARY = re.compile(r"CUDA|HIP|CUBLAS|CUDNN|cuDNN|NCCL|XPU")


class Replay:
    def __init__(
        self,
        job: Job,
        ctx: Context,
        state: TrainingState,
        group: ProcessGroup | None,
        result: Result,
        elapsed: Callable[[], float],
    ) -> None:
        """`elapsed` gives the seconds since the job began."""
        self._job = job
        self._ctx = ctx
        self._state = state
        self._group = group
        self._result = result
        self._elapsed = elapsed
        self._saved = SavedState(ctx.device)
        self._tried = 0
        #: The latest reason why a step could not be replayed.
        self._obstacle = ""
        #: Comparisons wait until more work is queued, so that the device never idles for one.
        self._pending: deque[Callable[[], None]] = deque()

    def note_memory(self) -> None:
        """The saved state may take what was spare each time that this was called."""
        if self._job.replay:
            self._saved.room = min(self._saved.room, devices.spare_memory(self._ctx.device))

    def briefly(self, steps: Iterator[Step]) -> None:
        """After all else. What keeps it from replaying is only a warning."""
        if not self._state.models and not self._result.HasField("proof"):
            return  # a probe that only moves data, and checks it by itself
        self._obstacle = self._refusal()
        if self._group and self._state.finishers:  # rank 0 may be unable to go on
            self._obstacle = "its finishers have run on rank 0 alone"
        try:
            if not self._obstacle:
                with _young_heap():
                    self._replay_for(TIME_SHARE * self._elapsed(), steps)
        except Exception as error:
            from_device = _DEVICE_LIBRARY.search(str(error)) and not _is_out_of_memory(error)
            if isinstance(error, JobError) or from_device or self._group:
                raise
            self._obstacle = f"a further step raised {error!r:.200}"
        self._compare()
        self._warn()

    @contextmanager
    def throughout(self, steps: Iterator[Step]) -> Iterator[Iterator[Step]]:
        """Gives `steps`, each of them taken twice and with the items of both takes."""
        self._obstacle = self._refusal()
        if self._obstacle:
            raise self._nothing_replayed()
        try:
            with _young_heap():
                yield self._burn_in(steps)
        except Diverged:
            self._compare()  # a flipped bit may be the cause
            raise
        except Exception as error:
            if _is_out_of_memory(error):
                self._obstacle = "replay needs more memory than is free"
                raise self._nothing_replayed() from error
            raise
        self._compare()
        if not self._result.proof.replayed_steps:
            raise self._nothing_replayed()
        self._warn()

    def _refusal(self) -> str:
        proof = self._result.proof
        if not proof.fingerprint:
            return "it has no fingerprint"
        if proof.nondeterministic:
            return f"{', '.join(proof.nondeterministic)} is not deterministic"
        if self._state.sharded or len(self._ctx.devices) > 1:
            return "replay cannot follow FSDP, tensor parallelism or DataParallel"
        return ""

    def _replay_for(self, seconds: float, steps: Iterator[Step]) -> None:
        began = self._elapsed()
        self.note_memory()
        while self._twice(steps):
            self._state.schedule.step += 1
            self._compare()
            spent = self._elapsed() - began
            more = self._tried < MOST_STEPS and spent + spent / self._tried <= seconds
            if not (self._group.broadcast(more) if self._group else more):
                return

    def _burn_in(self, steps: Iterator[Step]) -> Iterator[Step]:
        while step := self._twice(steps):
            self._compare(but=1)
            if self._tried == STEPS_TO_GIVE_UP and not self._result.proof.replayed_steps:
                raise self._nothing_replayed()
            yield step

    def _twice(self, steps: Iterator[Step]) -> Step | None:
        """Every rank takes both, whatever it finds, or their collectives would fall out of step."""
        saved, batches = self._saved, _Batches(self._ctx.device)
        saved.begin_step(self._state.updaters.values(), advance=self._tried < ADVANCING_STEPS)
        first, read_first = self._take(steps, batches.record)
        saved.restore()
        second, read_second = self._take(steps, batches.repeat)
        if not (first and second):
            self._obstacle = "its steps have come to an end"
            return None
        self._tried += 1
        when = self._state.schedule.step + 1, self._elapsed(), datetime.now(UTC)
        self._pending.append(lambda: self._judge(read_first(), read_second(), *when))
        return Step(first.items + second.items, second.metrics)

    def _take(
        self, steps: Iterator[Step], draw: Callable[[Iterator[Any]], Any]
    ) -> tuple[Step | None, Callable[[], Take]]:
        from trainrate.training.trace import Trace  # it uses private APIs

        trace = Trace(self._saved, self._ctx.device)

        def draw_untraced(source: Iterator[Any]) -> Any:
            if trace.paused:  # one source draws from another
                return next(source)
            trace.paused = True
            batch = draw(source)
            trace.paused = False
            return batch

        self._state.next_batch = draw_untraced
        try:
            with deterministic_algorithms("error", fill=True), eager(), trace:
                step = next(steps, None)
        finally:
            self._state.next_batch = next
        return step, trace.finish()

    def _compare(self, but: int = 0) -> None:
        while len(self._pending) > but:
            self._pending.popleft()()

    def _judge(self, first: Take, second: Take, step: int, seconds: float, time: datetime) -> None:
        if self._saved.overflowed:
            self._obstacle = "there is no memory to spare for a copy of its state"
        elif obstacle := first.obstacle or second.obstacle:
            self._obstacle = obstacle
        elif not first.sums:
            self._obstacle = "its step runs none of torch's operators"
        elif not (difference := first_difference(first, second)):
            self._result.proof.replayed_steps += 1
        elif difference.is_corruption:
            raise WrongResult(
                f"Step {step:,} gave other bits when it was replayed on {self._job.devices[0]}, "
                f"{seconds:,.1f} s into the job, at {time:%Y-%m-%d %H:%M:%S} UTC. The first "
                f"difference is in {difference.place}. Take the device out of use."
            )
        else:
            self._obstacle = (
                "it keeps state that cannot be restored, such as an environment, a counter or "
                f"batches that bypass ctx.batches (first seen in {difference.place})"
            )

    def _warn(self) -> None:
        proof = self._result.proof
        proof.unreplayed_steps = self._tried - proof.replayed_steps
        if not proof.replayed_steps:
            self._ctx.warn(f"No step was replayed, as {self._obstacle}.")
        elif missed := proof.unreplayed_steps:
            self._ctx.warn(
                f"{missed:,} of {self._tried:,} steps could not be replayed, as {self._obstacle}."
            )

    def _nothing_replayed(self) -> Unsupported:
        return Unsupported(
            "A burn-in must replay steps, and this one cannot, as "
            f"{self._obstacle or 'it ended too soon'}. Change that, or burn in with gpt or matmul."
        )


class _Batches:
    """Those that the first take draws from `ctx.batches`, for the second."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._drawn: deque[tuple[Iterator[Any], Any, Restore]] = deque()

    def record(self, source: Iterator[Any]) -> Any:
        batch = next(source)
        # The step may change the containers. What it writes to the tensors is undone.
        kept = tree_map(lambda leaf: leaf if isinstance(leaf, Tensor) else copy.copy(leaf), batch)
        self._drawn.append((source, kept, save_random(self._device)))
        return batch

    def repeat(self, source: Iterator[Any]) -> Any:
        if not self._drawn or self._drawn[0][0] is not source:
            return next(source)
        _, batch, restore_random = self._drawn.popleft()
        restore_random()
        return batch


@contextmanager
def _young_heap() -> Iterator[None]:
    """A trace's many objects set off full collections, each of which would walk all of torch."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(OUT_OF_MEMORY.search(str(error)))
