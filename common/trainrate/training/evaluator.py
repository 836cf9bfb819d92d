"""The untimed work on a model: evaluation, plateau detection and checkpoints."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

import torch

from trainrate.errors import Unsupported
from trainrate.spec import Spec, Training
from trainrate.training import checkpoints
from trainrate.training.context import Context, TrainingState
from trainrate.training.job import Job
from trainrate.training.process_group import ProcessGroup
from trainrate.v1.result_pb2 import Result


class Evaluator:
    def __init__(
        self,
        job: Job,
        spec: Spec[Any],
        training: Training,
        ctx: Context,
        state: TrainingState,
        group: ProcessGroup | None,
    ) -> None:
        self._job = job
        self._spec = spec
        self._ctx = ctx
        self._state = state
        self._group = group
        self._lowest_cost = math.inf
        needed = job.save_checkpoints or training.lr_schedule == "plateau"
        #: Steps between calls of `check`.
        self.interval = training.check_every if needed else math.inf

    def check(self, metrics: Mapping[str, float]) -> None:
        """Keep the weights if they are the best so far, and else count a plateau."""
        improved = self._participates and self._keep_if_best(self._evaluate(), metrics)
        if not self._from_rank_0(improved):
            self._state.schedule.plateaus += 1

    def finish(self, metrics: Mapping[str, float]) -> dict[str, float]:
        """Write the checkpoints, and return the evaluation metrics if they were asked for."""
        job = self._job
        if not self._participates:
            return {}
        quality = self._evaluate() if job.evaluate or job.save_checkpoints else {}
        if job.evaluate and not quality:
            self._ctx.warn("The workload has no evaluation metric, so nothing was evaluated.")
        if job.save_checkpoints and self._state.models:
            self._keep_if_best(quality, metrics)
            self._save("last.safetensors")
        return quality if job.evaluate and job.rank == 0 else {}

    def run_finishers(self, result: Result) -> dict[str, float]:
        """Return the metrics that they give. A built-in one may give a part of `result` instead."""
        metrics: dict[str, float] = {}
        for finisher in self._state.finishers if self._participates else []:
            with self._inference():
                if isinstance(values := finisher(), Mapping):
                    metrics |= {name: float(value) for name, value in values.items()}
                elif isinstance(values, Result):
                    result.MergeFrom(values)
        return metrics

    @property
    def _participates(self) -> bool:
        """A sharded model's forward pass and its checkpoint each need every rank."""
        return self._job.rank == 0 or self._state.sharded

    def _from_rank_0(self, value: bool) -> bool:
        return bool(self._group.broadcast(value)) if self._group else value

    def _save(self, name: str) -> None:
        checkpoints.save(self._state.models, None if self._job.rank else self._ctx.file(name))

    def _evaluate(self) -> dict[str, float]:
        if not self._state.evaluator:
            return {}
        with self._inference():
            return {name: float(value) for name, value in self._state.evaluator().items()}

    def _keep_if_best(self, quality: Mapping[str, float], metrics: Mapping[str, float]) -> bool:
        goal, values = self._spec.quality, quality
        if not goal:
            goal, values = self._spec.learns, metrics
        if not goal:
            raise Unsupported("To tell better from worse, the Spec needs `quality` or `learns`.")
        known = goal.metric in values  # a return is not, before any episode has ended
        cost = values[goal.metric] * (-1 if goal.higher_is_better else 1) if known else math.inf
        best = cost < self._lowest_cost
        if self._state.sharded:  # the ranks' values may differ, and all must save or none
            best = self._from_rank_0(best)
        if best:
            self._lowest_cost = cost
            if self._job.save_checkpoints:
                self._save("best.safetensors")
        return best or not known

    @contextmanager
    def _inference(self) -> Iterator[None]:
        """Eval mode, which leaves training as it was: its modes, random numbers and graphs."""
        modes = [(part, part.training) for model in self._state.models for part in model.modules()]
        for model in self._state.models:
            model.eval()
        device = self._ctx.device
        accelerators = [] if device.type == "cpu" else [device]
        with (
            torch.no_grad(),
            torch.random.fork_rng(accelerators, device_type=device.type),
            torch.compiler.set_stance("force_eager"),
        ):
            torch.manual_seed(self._job.seed)
            yield
        for part, mode in modes:
            part.training = mode
        for model in self._state.models:
            # FSDP2's root stays unsharded for a backward pass, which never comes.
            if self._state.sharded and hasattr(model, "reshard"):
                cast(Any, model).reshard()
