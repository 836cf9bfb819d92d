"""What every workload promises. Its own `test_<name>.py` may define:

- `STEPS_TO_LEARN`, where 20 steps cannot show it;
- `observe_items(monkeypatch)`, returning a function that gives the items really processed so far,
  where these are not the rows fed to the first prepared model;
- `OTHER_VALUES`, a parameter's changed value where the one guessed here will not do;
- `test_effect_of_<parameter>`, where a few steps' weights and figures cannot show the effect.
"""

import functools
import importlib
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from torch.utils._pytree import tree_leaves

from tests.support import train_steps
from tests.training.test_replay import BURN_IN
from trainrate.spec.params import fields_of
from trainrate.spec.spec import preset_names, resolve
from trainrate.training import Context
from trainrate.training.determinism import PROOF_STEPS
from trainrate_services.workloads import builtin_workload, workload_names

#: `fabric` takes rounds instead of steps, and has tests/fabric.
NAMES = [name for name in workload_names() if builtin_workload(name).spec.placement != "pairs"]
TRAINING = [name for name in NAMES if builtin_workload(name).spec.training]
EFFECT_STEPS = 2
#: Their environments cannot be restored, so they cannot be replayed.
ENVIRONMENTS = {"atari", "babyai", "reinforce"}


def own_tests(name):
    try:
        return importlib.import_module(f"tests.workloads.test_{name}")
    except ModuleNotFoundError as error:
        if error.name != f"tests.workloads.test_{name}":
            raise
        return SimpleNamespace()


def observe_rows(monkeypatch):
    rows, hooks = [], []
    prepare = Context.prepare

    def count(module, inputs):
        if torch.is_grad_enabled():
            rows.append(len(tree_leaves(inputs)[0]))

    def prepare_and_watch(self, model, **options):
        if not hooks:
            hooks.append(model.register_forward_pre_hook(count))
        return prepare(self, model, **options)

    monkeypatch.setattr(Context, "prepare", prepare_and_watch)
    return lambda: sum(rows)


def outcome(name, params, seed=0):
    trained = train_steps(name, EFFECT_STEPS, job={"seed": seed}, **json.loads(params))
    metrics = [dict(window.metrics) for window in trained.result.windows]
    return trained.weights_digest(), trained.items, metrics


known_outcome = functools.cache(outcome)


def other_values(name, field, value):
    if field.name in (given := getattr(own_tests(name), "OTHER_VALUES", {})):
        return [given[field.name]]
    match field.kind:
        case "bool":
            return [not value]
        case "choice":
            return [choice for choice in field.choices if choice != value]
        case "int":
            return [value // 2 if value // 2 >= max(1, field.min or 0) else value + 1]
        case "float":
            return [value / 2 or 0.1]
        case "ints":
            return [[2 * number for number in value]]
    return [None]


def effect_cases():
    for name in NAMES:
        spec = builtin_workload(name).spec
        for field in fields_of(spec.params).values():
            if not hasattr(own_tests(name), f"test_effect_of_{field.name}"):
                tiny = resolve(spec, "tiny", {}).json()
                base = {k: ok[0] for k, ok in field.when.items() if tiny[k] not in ok}
                for value in other_values(name, field, tiny[field.name]):
                    yield pytest.param(name, base, field.name, value, id=f"{name}-{field.name}")


def test_specs_load_without_torch():
    program = (
        "import sys; from trainrate_services.workloads import *;"
        "[builtin_workload(name) for name in workload_names()];"
        "print(sorted({'torch', 'numpy', 'gymnasium'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


@pytest.mark.parametrize("name", workload_names())
def test_spec_is_complete(name):
    spec = builtin_workload(name).spec
    assert spec.summary and spec.unit and spec.data != "any"
    assert "tiny" in spec.presets
    assert (spec.learns or spec.quality) if spec.training else not spec.learns
    for preset in preset_names(spec):
        settings = resolve(spec, preset, {})
        assert resolve(spec, "standard", json.loads(json.dumps(settings.json()))) == settings
    assert all(field.help for field in fields_of(spec.params).values())


@pytest.mark.parametrize("name", NAMES)
def test_tiny_preset_learns_counts_its_items_and_is_deterministic(name, monkeypatch):
    spec, own = builtin_workload(name).spec, own_tests(name)
    processed = getattr(own, "observe_items", observe_rows)(monkeypatch)
    trained = train_steps(name, getattr(own, "STEPS_TO_LEARN", 20), proof_steps=PROOF_STEPS)
    assert sum(trained.items) == processed() > 0
    if goal := spec.learns:
        change = trained.change(goal.metric)
        assert change > 0 if goal.higher_is_better else change < 0
    if spec.training:
        proof = trained.result.proof
        assert proof.fingerprint and not proof.nondeterministic
        assert trained.result.efficiency.flops_per_item > 0
        again = train_steps(name, PROOF_STEPS, proof_steps=PROOF_STEPS, job={"replay": True}).result
        assert bool(again.proof.replayed_steps) == (name not in ENVIRONMENTS), again.warnings
        again.proof.ClearField("replayed_steps")
        again.proof.ClearField("unreplayed_steps")
        assert again.proof == proof


@pytest.mark.e2e
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("name", sorted(set(TRAINING) - ENVIRONMENTS))
def test_a_burn_in_replays_every_step(name, precision):
    trained = train_steps(
        name, 4, after_first_steps=True, proof_steps=PROOF_STEPS, job=BURN_IN, precision=precision
    )
    assert trained.result.proof.replayed_steps == 4, trained.result.warnings


@pytest.mark.parametrize("name", TRAINING)
def test_the_seed_decides_the_loss(name):
    assert outcome(name, "{}", seed=1) != known_outcome(name, "{}")


@pytest.mark.parametrize("name", TRAINING)
def test_trains_in_bf16_then_evaluates_and_reloads(name):
    spec = builtin_workload(name).spec
    job = {"evaluate": True, "save_checkpoints": True}
    trained = train_steps(name, EFFECT_STEPS, job=job, precision="bf16")
    assert trained.weights_digest() != known_outcome(name, "{}")[0]
    if spec.quality:
        assert spec.quality.metric in trained.result.quality
        # A timed step spends nothing on it, unless it is the loss.
        figure = spec.quality.metric.removeprefix("test_")
        assert figure.endswith("loss") or figure not in trained.result.windows[-1].metrics
    checkpoint = str(trained.file("last.safetensors"))
    assert outcome(name, json.dumps({"checkpoint": checkpoint})) != known_outcome(name, "{}")


@pytest.mark.parametrize(("name", "base", "parameter", "value"), list(effect_cases()))
def test_every_parameter_has_an_effect(name, base, parameter, value):
    assert value is not None, f"give OTHER_VALUES[{parameter!r}] or test_effect_of_{parameter}"
    changed = outcome(name, json.dumps(base | {parameter: value}))
    assert changed != known_outcome(name, json.dumps(base))
