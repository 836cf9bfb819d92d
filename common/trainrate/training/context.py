"""All that a workload needs from the harness."""

import functools
import inspect
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset

from trainrate.errors import BadData, Unsupported
from trainrate.spec import Training
from trainrate.spec.training import FP8_PRECISIONS
from trainrate.timing.timer import Timer
from trainrate.training import checkpoints, sharding
from trainrate.training.batching import Shuffle, WithWarmup, move
from trainrate.training.blocks import (
    apply_activation_checkpointing,
    apply_compile,
    find_blocks,
    materialize,
)
from trainrate.training.devices import torch_device
from trainrate.training.job import Job
from trainrate.training.precision import autocaster, require_float8_layers
from trainrate.training.recurrent import autocast_rnns
from trainrate.training.schedule import Schedule
from trainrate.training.updater import Updater

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh

T = TypeVar("T")
Evaluate = Callable[[], Mapping[str, float]]


@dataclass(slots=True)
class Step:
    """One training step: the items that it processed, and scalars such as a detached loss."""

    items: float
    metrics: Mapping[str, Tensor | float] = field(default_factory=dict)


@dataclass
class TrainingState:
    """What a workload has handed to its Context, kept for the harness."""

    schedule: Schedule
    proof_steps: int = 0
    #: How many shapes the warm-up meets after the determinism check, in a step each.
    shapes: int = 1
    #: Those with something to train, without their wrappers.
    models: list[nn.Module] = field(default_factory=list)
    evaluator: Evaluate | None = None
    finishers: list[Callable[[], object]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    updaters: dict[torch.optim.Optimizer, Updater] = field(default_factory=dict)
    #: Whether FSDP2 or tensor parallelism splits the models, so that all ranks join in each use.
    sharded: bool = False
    data_was_read: bool = False
    precision_was_used: bool = False
    #: Called once, at the first batch or forward pass: the end of the workload's set-up.
    on_training_start: Callable[[], None] | None = None
    #: Draws a batch. Replay puts in its own, which gives a step's batches twice.
    next_batch: Callable[[Iterator[Any]], Any] = next

    def note_training(self) -> None:
        if callback := self.on_training_start:
            self.on_training_start = None
            callback()


class Context:
    """The harness's side of `train(params, ctx)`. Only the harness creates one."""

    def __init__(self, job: Job, training: Training, timer: Timer, state: TrainingState) -> None:
        #: Every device of this process: more than one only with `Spec.one_process`.
        self.devices = [torch_device(name) for name in job.devices]
        self.device = self.devices[0]
        #: The same on every rank. torch, NumPy and `random` are seeded with it already.
        self.seed = job.seed
        #: As in torch.distributed: 0 and 1 unless the job is distributed.
        self.rank, self.world_size = job.rank, job.world_size
        #: An earlier name of `world_size`.
        self.team_size = job.world_size
        self._job = job
        self._training = training
        self._timer = timer
        self._state = state
        self._autocast = autocaster(training.precision, self.device)
        self._ddp_models: list[DistributedDataParallel] = []
        self._updaters = state.updaters
        self._tensor_parallel = 1
        state.sharded = training.fsdp and job.world_size > 1
        if training.fsdp and not state.sharded:
            self.warn("fsdp has no effect on one device. Use several, with placement together.")

    @property
    def data(self) -> Path | None:
        """The dataset that the user named; None calls for synthetic data."""
        self._state.data_was_read = True
        return Path(self._job.data) if self._job.data else None

    @property
    def precision(self) -> str:
        """The harness's parameter. `autocast` applies it; this is for choosing a type."""
        self._state.precision_was_used = True
        return self._training.precision

    @property
    def rank_seed(self) -> int:
        """A seed for what must differ between ranks, such as environments."""
        return (self.seed + 1_000_003 * (self.rank // self._tensor_parallel)) % 2**32

    @property
    def rate(self) -> float | None:
        """The rate measured so far; None during the warm-up."""
        return self._timer.rate

    def tensor_parallel(self, size: int) -> "DeviceMesh":
        """Form groups of `size` ranks, and return this rank's, over which to split a model.

        Call it before `prepare`. A group's ranks get the same batches and `rank_seed`, so each
        counts its share of the items. `fsdp` shards across the groups.
        """
        groups, rest = divmod(self.world_size, size)
        if size < 2 or rest or (groups > 1 and not self._training.fsdp):
            raise Unsupported(
                f"Tensor parallelism over {size} ranks needs a world size of {size}, or with fsdp "
                f"a multiple of it, and this job has {self.world_size}."
            )
        self._tensor_parallel, self._state.sharded = size, True
        return self._mesh["tp"]

    def prepare(
        self,
        model: nn.Module,
        *,
        unused_parameters: bool = False,
        initialize: Callable[[nn.Module], None] | None = None,
        compile_regions: Sequence[nn.Module] = (),
    ) -> nn.Module:
        """Move a model to the device, load its checkpoint, and distribute and compile it.

        Train through what this returns. `model` shares its weights, and keeps its own methods.
        Set `unused_parameters` if a forward pass may leave some parameters without a gradient.
        `initialize` is called on each module, children first, once its own tensors are on the
        device. With it a model may be built on the meta device, and `fsdp` shards it as it goes.
        With `compile_regions`, `compile` takes those modules one by one, and not the whole model.
        """
        trains = any(parameter.requires_grad for parameter in model.parameters())
        if self._training.precision == "bf16":
            autocast_rnns(model)
        fsdp = self._training.fsdp and self._state.sharded
        self._place(model, initialize, shard=trains and fsdp)
        if trains:
            if self._training.precision in FP8_PRECISIONS:
                require_float8_layers(model)
            if self._training.activation_checkpointing:
                for block in find_blocks(model):
                    apply_activation_checkpointing(block)
            if self._training.checkpoint:
                checkpoints.load(model, len(self._state.models), self._training.checkpoint)
            self._state.models.append(model)
            if self.world_size > 1 and not self._state.sharded:
                model = self._wrap_ddp(model, unused_parameters)
        if len(self.devices) > 1:
            if self.device.type not in ("cuda", "xpu"):
                raise Unsupported("DataParallel needs GPUs. Use DDP on other devices.")
            model = nn.DataParallel(model, [device.index for device in self.devices])
        return apply_compile(model, compile_regions) if self._training.compile else model

    def batches(self, source: Iterable[T]) -> Iterator[T]:
        """Go through `source` again and again, on the device. Waiting here is data wait."""
        self._state.note_training()
        batches = self._endless(source)
        while True:
            yield self._state.next_batch(batches)

    def with_warmup(self, batches: Iterable[T], examples: Sequence[T]) -> Iterable[T]:
        """Endless `batches`, one for each step, with `examples` put in as steps of the warm-up.

        Give one example of each shape, and equally many on every rank. A GPU autotunes kernels
        for each shape that it meets, which must not be timed. `shuffled` and `loader` call this.
        """
        if len(examples) < 2 or not self._timer.limits.warmup:
            return batches
        self._state.shapes = max(self._state.shapes, len(examples))
        # The determinism check runs other kernels, so a shape that it has met is still new.
        return WithWarmup(batches, examples, self._state.proof_steps)

    def shuffled(self, *tensors: Tensor, batch_size: int) -> Iterator[tuple[Tensor, ...]]:
        """Keep a dataset on the device, and draw this rank's shuffled batches from it."""
        resident = [tensor.to(self.device) for tensor in tensors]
        shuffle = self._shuffle(len(tensors[0]), batch_size)
        return (
            tuple([tensor.index_select(0, rows) for tensor in resident])
            for rows in self.with_warmup(
                shuffle.indices(self.device), shuffle.examples(self.device)
            )
        )

    def loader(
        self,
        dataset: Dataset[Any],
        *,
        batch_size: int,
        workers: int,
        collate: Callable[[list[Any]], Any] | None = None,
    ) -> DataLoader[Any]:
        """Load this rank's shuffled batches in `workers` processes, or with 0 in this one."""
        # torch would print this advice; the result carries it instead.
        warnings.filterwarnings("ignore", "This DataLoader will create")
        if workers > len(self._job.cores) > 0:
            self.warn(f"{workers} loader workers share {len(self._job.cores)} cores.")
        shuffle = self._shuffle(len(cast(Sized, dataset)), batch_size)
        examples = [rows.tolist() for rows in shuffle.examples(torch.device("cpu"))]
        return DataLoader(
            dataset,
            batch_sampler=self.with_warmup(shuffle, examples),
            num_workers=workers,
            collate_fn=collate,
            pin_memory=self.device.type in ("cuda", "xpu"),
            generator=torch.Generator().manual_seed(self.rank_seed),
            multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
        )

    def autocast(self) -> AbstractContextManager[Any]:
        """Wrap the forward pass and the loss in this. Never yield inside it."""
        self._state.note_training()
        self._state.precision_was_used = True
        return self._autocast()

    def update(self, optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
        """Run the backward pass and, once enough have accumulated, the optimizer."""
        if (updater := self._updaters.get(optimizer)) is None:
            self._check_optimizer(optimizer)
            updater = self._updaters[optimizer] = Updater(
                optimizer, self._training, self._state.schedule, self.device, self._ddp_models
            )
        updater.update(loss, alone=len(self._updaters) == 1)

    def evaluator(self, function: Evaluate) -> Evaluate:
        """Register what computes the evaluation metrics on the validation set.

        It runs untimed, without gradients and with the models in eval mode. Rank 0 runs it alone,
        unless the model is sharded: then all do, and the others' metrics and files are dropped.
        """
        self._state.evaluator = function
        return function

    def finisher(self, function: Callable[[], T]) -> Callable[[], T]:
        """Register work for after the measurement, such as an export. It runs as `evaluator`.

        It may return a dict of metrics, for those that are too costly for a timed step.
        """
        self._state.finishers.append(function)
        return function

    def file(self, name: str) -> Path:
        """Where to write a file that the result should list."""
        if self._state.sharded and self.rank > 0:
            return Path(self._scratch.name, name)
        folder = Path(self._job.files)
        folder.mkdir(parents=True, exist_ok=True)
        return folder / name

    def warn(self, message: str) -> None:
        """Add a warning to the result."""
        if message not in self._state.warnings:
            self._state.warnings.append(message)

    @functools.cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="trainrate-")

    @functools.cached_property
    def _mesh(self) -> "DeviceMesh":
        return sharding.device_mesh(self.device, self.world_size, self._tensor_parallel)

    def _endless(self, source: Iterable[T]) -> Iterator[T]:
        timer, clock = self._timer, self._timer.clock
        on_host = self.device.type == "cpu"
        asked = clock()
        while True:
            empty = True
            for batch in source:
                timer.data_wait += clock() - asked
                empty = False
                yield batch if on_host else move(batch, self.device)
                asked = clock()
            if empty:
                raise BadData(
                    self._job.data or "The training data",
                    "gave no batch. It must hold at least one, and be iterable more than once.",
                )

    def _place(
        self, model: nn.Module, initialize: Callable[[nn.Module], None] | None, *, shard: bool
    ) -> None:
        if not shard:
            if initialize:
                materialize(model, self.device, initialize)
            else:
                model.to(self.device)
            return
        sharder = sharding.Sharder(model, self._mesh["dp"], self._training.precision)
        units = {*find_blocks(model), model}

        def finish(module: nn.Module) -> None:
            if initialize:
                initialize(module)
            if module in units:
                sharder.shard(module)

        materialize(model, self.device, finish)

    def _check_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        if self._state.sharded:
            if self._updaters:
                raise Unsupported("fsdp works with one optimizer, and here are two. Leave it out.")
            sharding.adapt_optimizer(optimizer)
        blocks = (find_blocks(model) for model in self._state.models)
        if self._training.activation_checkpointing and not any(blocks):
            raise Unsupported(
                "activation_checkpointing needs a model with blocks of several layers in a "
                "ModuleList or a Sequential, and this one has none. Leave it out."
            )

    def _wrap_ddp(self, model: nn.Module, unused_parameters: bool) -> DistributedDataParallel:
        # Without buffer broadcasts a forward pass is local, so rank 0 can evaluate alone.
        renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
        local: dict[str, Any] = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
        ddp = DistributedDataParallel(
            model,
            device_ids=None if self.device.type == "cpu" else [self.device],
            find_unused_parameters=unused_parameters,
            **local,
        )
        ddp.require_backward_grad_sync = self._training.accumulation_steps == 1
        self._ddp_models.append(ddp)
        return ddp

    def _shuffle(self, count: int, batch_size: int) -> Shuffle:
        rank, ranks = self.rank // self._tensor_parallel, self.world_size // self._tensor_parallel
        if count < batch_size * ranks:
            problem = f"has {count} items, so every batch is smaller than {batch_size}."
            if self._job.full_batches:
                raise BadData("The data", problem)
            self.warn(f"The data {problem}")
        return Shuffle(count, batch_size, self.seed, rank, ranks)
