import json
import subprocess
import sys

import pytest

from trainrate.results.runs import read_run

pytestmark = pytest.mark.gpu

# The host runs far ahead of the GPU, whose own events time the steps.
SCRIPT = """
import json, os, torch

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
torch.distributed.init_process_group("nccl")
layers = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(8))).cuda()
model = torch.nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
inputs, events = torch.randn(4096, 4096, device="cuda"), []
synchronize = torch.cuda.synchronize
syncs = []
torch.cuda.synchronize = lambda *device: (syncs.append(len(events)), synchronize(*device))
try:
    for batch in torch.utils.data.DataLoader(range(10**9), 64):
        optimizer.zero_grad()
        model(inputs).mean().backward()
        optimizer.step()
        events.append(torch.cuda.Event(enable_timing=True))
        events[-1].record()
finally:
    synchronize()
    ends = [events[0].elapsed_time(event) / 1000 for event in events]
    json.dump({"ends": ends, "syncs": syncs}, open(f"{rank}.json", "w"))
"""


def test_a_script_is_timed_as_cuda_events_time_it_with_a_sync_for_each_window(gpus, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    measure = [sys.executable, "-m", "trainrate_services.cli", "measure", "--out", "run", "--"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command = [*measure, *torchrun, f"--nproc-per-node={len(gpus)}", "train.py"]
    subprocess.run(command, cwd=tmp_path, check=True)
    (result,) = read_run(tmp_path / "run/run.json").results
    log = json.loads((tmp_path / "0.json").read_text())
    steps = sum(window.steps for window in result.windows)
    measured = sum(window.steps for window in result.windows if not window.warmup)
    seconds = log["ends"][steps - 1] - log["ends"][steps - measured - 1]
    assert result.rate.value == pytest.approx(64 * len(gpus) * measured / seconds, rel=0.01)
    assert len(log["syncs"]) == len(result.windows) + 1  # and one as it stops
    assert [device.name for device in result.devices] == gpus
    assert [device.uuid for device in result.telemetry.devices] == [d.uuid for d in result.devices]
    assert result.peak_memory.device_bytes > 5e8
