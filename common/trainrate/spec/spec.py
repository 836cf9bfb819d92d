"""What a workload declares about itself, and how a request turns that into settings."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from trainrate.errors import UsageError, unknown_name
from trainrate.spec.params import Field, fields_of, json_values
from trainrate.spec.training import Training

if TYPE_CHECKING:  # tab completion loads specs, and must not wait for protobuf
    from trainrate.v1.result_pb2 import Device

P = TypeVar("P")
Kind = Literal["training", "compute_probe", "bandwidth_probe"]
Placement = Literal["each", "solo", "together", "per_node", "progression", "pairs"]


@dataclass(frozen=True)
class Goal:
    """A metric that training should improve."""

    metric: str
    _: KW_ONLY
    higher_is_better: bool = False


@dataclass(frozen=True)
class Preset(Generic[P]):
    """A preset that changes the harness's parameters as well as the workload's own."""

    params: P
    training: Training | None = None


@dataclass(frozen=True, kw_only=True)
class Launch:
    """Where one node's part of a job is about to run."""

    node: str
    devices: Sequence["Device"]
    world_size: int
    #: The harness's parameters, for a workload that trains a model.
    training: Training | None
    #: False if it is planned on another machine, as for Slurm and Kubernetes. Then the node's files
    #: and interfaces cannot be checked, and `devices` may have only their names.
    on_node: bool


@dataclass(frozen=True)
class Spec(Generic[P]):
    """A workload's description. The defaults of `params` are its `standard` preset."""

    params: type[P]
    _: KW_ONLY
    summary: str
    unit: str
    revision: int = 1
    presets: Mapping[str, P | Preset[P]] = dataclasses.field(default_factory=dict)
    #: A probe measures one part of a device, its arithmetic or a link, and is judged on its own.
    kind: Kind = "training"
    #: What it reads through `ctx.data`, in words; None if it reads nothing.
    data: str | None = "any"
    #: The same as the names of formats that `trainrate data check` recognises.
    formats: Sequence[str] = ()
    #: Its defaults for the harness's parameters; None if it trains no model.
    training: Training | None = dataclasses.field(default_factory=Training)
    #: The step metric that shows it learning.
    learns: Goal | None = Goal("loss")
    #: The main metric of its `ctx.evaluator`.
    quality: Goal | None = None
    #: How it is spread over several devices where the request does not say.
    placement: Placement = "each"
    #: Whether one process drives all of a job's devices, as DataParallel does.
    one_process: Callable[[P], bool] = lambda _: False
    #: Whether `fsdp` may shard it: it has one optimizer, and uses its weights only by calling the
    #: model, equally often on every rank.
    shardable: bool = False
    #: The packages that it imports only with some parameters, so that planning can check for them.
    requires: Callable[[P], Sequence[str]] = lambda _: ()
    #: Raises `ValueError` to refuse, at planning, parameters that do not fit where they are to run.
    check: Callable[[P, Launch], None] = lambda *_: None


@dataclass(frozen=True)
class Settings:
    """A workload's parameters and the harness's, which users see as one list."""

    params: Any
    training: Training | None

    def json(self) -> dict[str, Any]:
        harness = json_values(self.training) if self.training else {}
        return harness | json_values(self.params)


def preset_names(spec: Spec[Any]) -> list[str]:
    return ["standard", *(name for name in spec.presets if name != "standard")]


def all_fields(spec: Spec[Any]) -> dict[str, Field]:
    """Every parameter. Where names collide the workload's own wins, so the harness can grow."""
    own = fields_of(spec.params)
    harness = fields_of(Training) if spec.training else {}
    return own | {name: field for name, field in harness.items() if name not in own}


def resolve(spec: Spec[Any], preset: str, changes: Mapping[str, object]) -> Settings:
    """Apply changes, given as JSON values or text, to a preset."""
    if preset not in preset_names(spec):
        raise unknown_name("preset", preset, preset_names(spec))
    base = spec.presets[preset] if preset in spec.presets else spec.params()
    if not isinstance(base, Preset):
        base = Preset(base)
    fields, own_fields = all_fields(spec), fields_of(spec.params)
    own: dict[str, Any] = {}
    harness: dict[str, Any] = {}
    for name, value in changes.items():
        if name not in fields:
            raise unknown_name("parameter", name, fields)
        (own if name in own_fields else harness)[name] = fields[name].parse(value)
    try:
        params = dataclasses.replace(base.params, **own)
    except ValueError as error:  # from the dataclass's own __post_init__
        raise UsageError(str(error)) from None
    training = base.training or spec.training
    if training:
        training = dataclasses.replace(training, **harness)
        _check_parallelism(spec, params, training)
    return Settings(params, training)


def _check_parallelism(spec: Spec[Any], params: object, training: Training) -> None:
    if training.fsdp and not spec.shardable:
        raise UsageError(
            "fsdp needs a workload whose Spec is shardable, such as gpt, bert or diffusion. "
            "Leave it out, and this one uses DDP."
        )
    if (training.fsdp or training.activation_checkpointing) and spec.one_process(params):
        raise UsageError(
            "fsdp and activation_checkpointing need a process for each device, and these "
            "parameters choose one for all. Use DDP, or leave them out."
        )


def ineffective(spec: Spec[Any], settings: Settings, changes: Mapping[str, object]) -> list[str]:
    """A notice for each change that the other parameters leave without effect."""
    fields, values = all_fields(spec), settings.json()
    return [
        f"{name} has no effect unless {fields[name].when_in_words}."
        for name in changes
        if not fields[name].applies(values)
    ]
