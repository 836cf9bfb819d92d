"""The determinism check: a job's first steps, which give its fingerprint and its FLOP count."""

import hashlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor, nn

from trainrate.training.context import Step
from trainrate.v1.result_pb2 import Result

if TYPE_CHECKING:
    from trainrate.training.operator_watch import OperatorWatch

PROOF_STEPS = 3
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@contextmanager
def deterministic_algorithms(mode: str, *, fill: bool) -> Iterator[None]:
    """With `fill`, uninitialized memory holds NaN instead of what was there before."""
    torch.backends.cudnn.benchmark = False  # it would pick algorithms by their timing
    torch.utils.deterministic.fill_uninitialized_memory = fill  # type: ignore[attr-defined]
    torch.set_deterministic_debug_mode(mode)
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode("default")
        # On ROCm it means MIOpen's exhaustive search, which takes minutes.
        torch.backends.cudnn.benchmark = not torch.version.hip


def eager(*, compiles: bool = False) -> AbstractContextManager[object]:
    """Importing the compiler takes seconds, and until then nothing is compiled."""
    if compiles or "torch._dynamo" in sys.modules:
        return cast(AbstractContextManager[object], torch.compiler.set_stance("force_eager"))
    return nullcontext()


class DeterminismCheck:
    def __init__(
        self, models: Sequence[nn.Module], warn: Callable[[str], None], *, compiles: bool
    ) -> None:
        """`models` fills up during the workload's set-up."""
        self._models = models
        self._compiles = compiles
        self._digest = hashlib.sha256()
        self._warn = warn
        self._watch: OperatorWatch | None = None
        self._watching = ExitStack()
        self._started = False
        self._steps = 0
        self._items = 0.0
        self._loss: float | None = None

    @contextmanager
    def deterministic(self) -> Iterator[None]:
        with deterministic_algorithms("warn", fill=False), self._watching:
            yield

    def start(self) -> None:
        """The workload's set-up has ended. Only the first call counts."""
        if self._started:
            return
        self._started = True
        try:
            from trainrate.training.operator_watch import tested_watch

            self._watch = tested_watch()
        except Exception as error:
            self._warn(
                f"There is no fingerprint and no FLOP count, as torch {torch.__version__} has "
                f"changed the private APIs behind them ({error!r}). Upgrade trainrate."
            )
            return
        self._add_checksums()
        self._watching.enter_context(eager(compiles=self._compiles))
        self._watching.enter_context(self._watch)
        # If it only warned, fused attention would keep its non-deterministic backward pass.
        torch.set_deterministic_debug_mode("error")

    def add(self, step: Step) -> None:
        self.start()
        if not self._watch:
            return
        self._steps += 1
        if self._steps == 1:  # it may have prepared data, or begun unwatched
            self._watch.flops = self._watch.model_flops = 0
        else:
            self._items += step.items
        figures = {name: float(value) for name, value in sorted(step.metrics.items())}
        if self._models:  # other metrics may hold times
            figures = {name: value for name, value in figures.items() if name.endswith("loss")}
        self._loss = figures.get("loss")
        self._digest.update(repr(figures).encode())
        self._add_checksums()

    def saw(self, dtype: torch.dtype) -> bool:
        return self._watch is not None and dtype in self._watch.dtypes

    def fill(self, result: Result) -> None:
        if not self._watch:
            return
        if uncounted := ", ".join(sorted(self._watch.uncounted)):
            self._warn(
                f"There is no FLOP count, as torch {torch.__version__} calls {uncounted} in a way "
                "that trainrate does not know. Upgrade trainrate."
            )
        elif self._watch.flops and self._items:
            result.efficiency.flops_per_item = self._watch.flops / self._items
            result.efficiency.model_flops_per_item = self._watch.model_flops / self._items
        if self._models or self._watch.flops or uncounted:
            result.proof.fingerprint = self._digest.hexdigest()[:32]
            result.proof.steps = self._steps
            result.proof.nondeterministic.extend(sorted(self._watch.nondeterministic))
            if self._loss is not None:
                result.proof.loss = self._loss

    def _add_checksums(self) -> None:
        """Of the weights too, since rounding can keep a flipped bit out of every gradient."""
        sums = [
            _checksum(tensor)
            for model in self._models
            for parameter in model.parameters()
            for tensor in (parameter, parameter.grad)
            if tensor is not None and not nn.parameter.is_lazy(tensor)
        ]
        self._digest.update(repr([int(each) for each in sums]).encode())


def _checksum(tensor: Tensor) -> Tensor:
    """The sum of its bit patterns: exact, computed on the device, and changed by any one bit."""
    tensor = tensor.detach()
    if local := getattr(tensor, "to_local", None):  # this rank's shard
        tensor = local()
    if tensor.is_sparse:
        tensor = tensor.coalesce().values()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    return tensor.view(_INTEGERS[tensor.element_size()]).sum(dtype=torch.int64)
