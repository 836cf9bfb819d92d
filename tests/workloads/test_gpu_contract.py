"""What makes a workload's rate right on a GPU, checked on a CPU. Its `test_<name>.py` may define:

- `SAMPLES`, if it reads data: pairs of a dataset and parameters. A dataset is a real sample's name,
  or a function that takes a temporary folder and returns a path;
- `device_waits(settings)`, how often the algorithm itself must wait in a step, with the reason;
- `shapes_vary(settings)`, true for options whose point is a shape that follows the data;
- `SHORT`, parameters that shorten a step of very many operators, which are slow to watch.
"""

import pytest
import torch

from tests.support import sample, train_steps
from tests.workloads.device_watch import DeviceWatch
from tests.workloads.test_contract import NAMES, TRAINING, effect_cases, own_tests
from trainrate.spec.params import fields_of
from trainrate.spec.spec import resolve
from trainrate.training import Step
from trainrate_services.workloads import builtin_workload

MOST_SHAPES = 6
# The least warm-up: a step for each shape that the workload has named.
LIMITS = {"sample_duration": 0, "warmup": 1e-9, "duration": 1e9}
# Those that torch refuses on CUDA under deterministic algorithms, and has no stand-in for.
NONDETERMINISTIC_ON_CUDA = {
    *("_adaptive_avg_pool2d_backward", "adaptive_max_pool2d_backward", "avg_pool3d_backward"),
    *("upsample_bicubic2d_backward", "_upsample_bicubic2d_aa_backward", "grid_sampler_2d_backward"),
    *("reflection_pad1d_backward", "nll_loss2d_forward", "histc"),
}


def watch_steps(monkeypatch, name, timed, train=None, **arguments):
    """The work of the steps that meet the shapes, and that of `timed` more."""
    workload = builtin_workload(name)
    if workload.spec.placement in ("together", "per_node"):  # this stands in for the other devices
        own_tests(name).observe_items(monkeypatch)
    watch = DeviceWatch(monkeypatch)
    train = watch.watching(train or workload.import_train())
    arguments = short(name) | arguments | {"job": {"limits": LIMITS}}
    shapes = train_steps(name, timed, train=train, after_first_steps=True, **arguments).first_steps
    return watch.steps[:shapes], watch.steps[shapes:]


def short(name):
    return getattr(own_tests(name), "SHORT", {})


def declared(name, what, params):
    settings = resolve(builtin_workload(name).spec, "tiny", short(name) | params)
    return getattr(own_tests(name), what, lambda _: 0)(settings)


def assert_waits_as_declared(work, name, params):
    most = declared(name, "device_waits", params)
    assert min(1, most) <= len(work.waits) <= most, work.waits


def cases():
    """Each workload as it is, with each choice and switch changed, and on each real dataset."""
    for name in NAMES:
        yield pytest.param(name, None, {}, id=name)
        for number, (data, params) in enumerate(getattr(own_tests(name), "SAMPLES", [])):
            yield pytest.param(name, data, params, id=f"{name}-sample{number}")
    for case in effect_cases():
        name, base, parameter, value = case.values
        if fields_of(builtin_workload(name).spec.params)[parameter].kind in ("bool", "choice"):
            yield pytest.param(name, None, base | {parameter: value}, id=f"{case.id}-{value}")


def test_the_watch_sees_waits_shapes_and_tensors_on_the_wrong_device(monkeypatch):
    def train(_, ctx):
        for size in range(2, 9):
            on_host, numbers = torch.ones(size), torch.ones(size, device=ctx.device)
            (on_host.sum().item(), on_host.tolist(), on_host.to(ctx.device, non_blocking=True))
            (on_host.to(ctx.device), numbers[numbers > 0], numbers.tolist(), numbers + on_host)
            yield Step(float(numbers @ numbers))

    (first,), (second,) = watch_steps(monkeypatch, "calibrate", 1, train)
    masked = "index by a mask or from the host"
    assert second.waits == ["blocking copy", masked, "tolist", "_local_scalar_dense"]
    assert second.mixed == {"add"}
    assert second.shapes - first.shapes == {("dot", (3,), (3,))}


@pytest.mark.parametrize("name", NAMES)
def test_a_workload_that_reads_data_names_a_sample(name):
    assert bool(builtin_workload(name).spec.data) == hasattr(own_tests(name), "SAMPLES")


@pytest.mark.parametrize(("name", "data", "params"), list(cases()))
def test_timed_steps_meet_no_new_shape_and_never_wait(name, data, params, monkeypatch, tmp_path):
    path = data(tmp_path) if callable(data) else data and sample(data)
    # Most of the samples end an epoch within these steps.
    warmup, timed = watch_steps(monkeypatch, name, 5 if data else 2, data=path, **params)
    assert len(warmup) <= MOST_SHAPES
    met = set().union(*(work.shapes for work in warmup))
    for work in timed:
        assert work.shapes <= met or declared(name, "shapes_vary", params)
        assert_waits_as_declared(work, name, params)
        assert not work.mixed
        assert not work.operators & NONDETERMINISTIC_ON_CUDA


@pytest.mark.parametrize("name", TRAINING)
def test_fp16_does_most_of_the_arithmetic_and_its_loss_scale_adds_no_wait(name, monkeypatch):
    params = {"precision": "fp16"}
    _, (work,) = watch_steps(monkeypatch, name, 1, **params)
    assert work.flops[torch.float16] > work.flops.total() / 2
    assert_waits_as_declared(work, name, params)


@pytest.mark.parametrize(
    ("name", "params"),
    [
        *(("gpt", {"model": model}) for model in ("gpt2_tiny", "llama_tiny")),
        ("bert", {"dropout": 0}),  # a CPU's fused attention has no dropout
        ("diffusion", {}),
    ],
)
def test_a_transformers_attention_and_optimizer_are_fused(name, params, monkeypatch):
    _, (work,) = watch_steps(monkeypatch, name, 1, **params)
    assert {"_fused_adamw_", "_scaled_dot_product_flash_attention_for_cpu"} <= work.operators
