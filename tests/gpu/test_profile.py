import pytest
import torch
from torch import nn

from tests.processes import run_json
from tests.profiling import syncing
from tests.profiling.support import profile_of, synced_code

pytestmark = pytest.mark.gpu


def test_the_real_syncs_are_those_that_a_cpu_foresees(gpus, tmp_path):
    profile = profile_of(syncing.make_step(gpus[0]), tmp_path)
    assert profile.on_gpu
    assert synced_code(profile) == syncing.expected()


def test_kernels_count_for_their_phases_and_add_up_to_the_step(gpus, tmp_path):
    """Matmuls so large that the host is always in a later phase than the GPU."""
    model = nn.Sequential(*(nn.Linear(4096, 4096, bias=False) for _ in range(4))).to(gpus[0])
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    inputs = torch.randn(8192, 4096, device=gpus[0], requires_grad=True)

    def step():
        optimizer.zero_grad()
        model(inputs).mean().backward()
        optimizer.step()

    step()
    start, end = (torch.Event(gpus[0], enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(10):
        step()
    end.record()
    end.synchronize()
    seconds = start.elapsed_time(end) / 1000 / 10

    profile = profile_of(step, tmp_path, seconds)
    phases = profile.phases
    assert profile.step_seconds == pytest.approx(seconds, rel=0.1)
    assert phases.backward == pytest.approx(2 * phases.forward, rel=0.25)
    assert 0 < phases.optimizer < phases.forward and phases.idle < 0.05 * seconds
    assert (profile.operators[0].name, profile.operators[0].calls) == ("aten::mm", 12)
    assert not profile.host_syncs and [advice.cause for advice in profile.advice] == ["none"]


@pytest.mark.parametrize("flags", [[], ["--compile"]], ids=["eager", "compiled"])
def test_a_job_on_every_gpu_is_profiled(gpus, tmp_path, flags):
    place = [f"--device={','.join(gpus)}", "--placement=together"]
    run = run_json(tmp_path / "out", "gpt", "--duration=5", "--profile", *place, *flags)
    (result,) = run["results"]
    profile = result["profile"]
    assert profile["on_gpu"] and not profile["host_syncs"]
    assert profile["phases"]["backward"] > profile["phases"]["forward"] > 0
    assert (profile["phases"]["communication"] > 0) == (len(gpus) > 1)
