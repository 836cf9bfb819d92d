"""The names, flags and profiles of Mila's 2020 suite, milarun."""

from collections.abc import Collection, Mapping
from typing import Any

from trainrate.errors import UsageError
from trainrate.results.old_names import OLD_ITEMS, OLD_NAMES

_RENAMED = {
    "polynomial": {"poly_degree": "degree"},
    "sine_lstm": {"samples": "waves"},
    "word_lm": {
        "emsize": "embedding_size",
        "nhid": "hidden_size",
        "nlayers": "layers",
        "clip": "max_grad_norm",
        "static_loss_scale": "loss_scale",
    },
    "reinforce": {"episode_length": "rollout_steps"},
    "babyai": {"procs": "envs", "frames_per_proc": "rollout_steps", "discount": "gamma"},
    "atari": {
        "env_name": "env",
        "algo": "algorithm",
        "num_steps": "rollout_steps",
        "num_processes": "envs",
        "num_mini_batch": "minibatches",
        "ppo_epoch": "epochs",
        "use_gae": "gae",
        "clip_param": "clip",
        "value_loss_coef": "value_weight",
        "entropy_coef": "entropy_weight",
    },
    "convnet": {"arch": "model"},
    "ncf": {"f": "factors", "l": "lr", "learning_rate": "lr", "negative_samples": "negatives"},
    "scaling": {"network": "model"},
}
_NETWORKS = {
    "shufflenet": "shufflenet_v2_x1_0",
    "shufflenet_v2_x05": "shufflenet_v2_x0_5",
    "shufflenet_v2_x10": "shufflenet_v2_x1_0",
    "shufflenet_v2_x15": "shufflenet_v2_x1_5",
    "squeezenet": "squeezenet1_0",
    "squeezenet1.1": "squeezenet1_1",
    "resnext50": "resnext50_32x4d",
    "resnext101": "resnext101_32x8d",
}
# A switch that stands for another parameter's value.
_SWITCHES = {
    "half": ("precision", "fp16"),
    "fp16": ("precision", "fp16"),
    "fp8": ("precision", "fp8"),
    "use_linear_lr_decay": ("lr_schedule", "polynomial"),
    "dynamic_loss_scale": ("loss_scale", 0),
}
_MEANINGLESS = {
    "cuda": "--device chooses the devices",
    "no_cuda": "--device chooses the devices",
    "dataset": "the data is synthetic unless --data names a folder",
    "render": "nothing is drawn",
    "no_render": "nothing is drawn",
    "target_bleu": "a run stops by --duration or --max-count",
    "log_interval": "--sample-duration sets how often the rate is reported",
    "workers": "its data is on the device, and needs no DataLoader",
}
_PLACEMENTS = {"per-gpu": "each", "gpu-progression": "progression", "normal": "together"}


def translate_flag(
    workload: str, flag: str, value: Any, known: Collection[str]
) -> tuple[dict[str, Any], str] | None:
    """The parameters that an old flag sets, and any notice. None if it is no such flag."""
    if (renamed := _RENAMED.get(workload, {}).get(flag, "")) in known:
        network = _NETWORKS.get(str(value).lower()) if flag == "network" else None
        return {renamed: network or value}, ""
    if flag in _SWITCHES and _SWITCHES[flag][0] in known:
        switched_on = str(value).lower() not in ("false", "0", "0.0", "no", "off")
        return dict([_SWITCHES[flag]]) if switched_on else {}, ""
    if flag in _MEANINGLESS:
        return {}, f"--{flag.replace('_', '-')} has no meaning here: {_MEANINGLESS[flag]}."
    return None


def convert_count(name: str, count: float, params: Mapping[str, Any]) -> tuple[float, str]:
    """A 2020 `--max-count` in today's unit, and a notice if that differs."""
    if name not in OLD_ITEMS:
        return count, ""
    parameter, default, unit = OLD_ITEMS[name]
    try:
        factor = float(params.get(parameter, default))
    except (TypeError, ValueError):  # the workload refuses it with a better message
        factor = default
    return count * factor, (
        f"The 2020 suite counted {factor:g} {unit} as one item, "
        f"so --max-count {count:.0f} is {count * factor:.0f} {unit}."
    )


def is_profile(document: object) -> bool:
    return isinstance(document, dict) and any(
        isinstance(test, dict) and "experiment" in test for test in document.values()
    )


def profile_as_suite(
    profile: dict[str, Any], weights: Mapping[str, float]
) -> tuple[dict[str, Any], list[str]]:
    entries = []
    ignored: set[str] = set()
    for name, own in profile.items():
        if name == "*":
            continue
        shared = profile.get("*", {})
        if not isinstance(own, dict) or not isinstance(shared, dict):
            raise UsageError(f"The profile's {name!r} and '*' must hold keys and values.")
        test = shared | own
        scheme = test.get("partition_scheme") or {}
        kind = scheme.get("type", "per-gpu") if isinstance(scheme, dict) else scheme
        if kind not in _PLACEMENTS:
            raise UsageError(f"{name}: {kind!r} is not one of {', '.join(_PLACEMENTS)}.")
        ignored |= {key for key in ("prepare", "exec_prefix") if test.get(key)}
        entries.append(
            {
                "workload": _old_name(name, str(test.get("experiment"))),
                "name": name,
                "params": shared.get("arguments", {}) | own.get("arguments", {}),
                "placement": _PLACEMENTS[kind],
                "weight": weights.get(name, 1),
            }
        )
    notices = [f"The profile's {key} commands are never run." for key in sorted(ignored)]
    return {"workloads": entries}, notices


def _old_name(name: str, experiment: str) -> str:
    place = experiment.removeprefix("milarun.models.")
    matches = [
        old
        for old, meaning in OLD_NAMES.items()
        if meaning.experiment in (place, place.split(":")[0])
    ]
    if not matches:
        raise UsageError(f"{name}: {experiment!r} is not one of the 2020 suite's experiments.")
    return name if name in matches else matches[0]
