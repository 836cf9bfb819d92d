import platform
import subprocess
import sys
import time
from functools import partial

import pytest
from prometheus_client import REGISTRY

from tests.processes import DIRECT
from tests.timing.support import Clock
from trainrate.meter import Meter
from trainrate.results.runs import read_run
from trainrate.timing.timer import Timer
from trainrate.v1.result_pb2 import State

GAUGE = "trainrate_throughput_items_per_second"


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr("trainrate.meter.Timer", partial(Timer, clock=clock))
    return clock


def gauges():
    return [s for family in REGISTRY.collect() for s in family.samples if s.name == GAUGE]


def test_a_loop_gets_a_rate_a_gauge_and_a_time_to_stop(clock):
    meter = Meter('my "model"', unit="images", port=0)
    clock.now += 40  # building the model
    while not meter.step(32):
        clock.now += 0.125
    assert clock.now < 1060
    assert str(meter) == 'my "model": 256.0 images/s ±0.0%'
    with DIRECT.open(f"http://127.0.0.1:{meter._server.server_port}/metrics") as response:
        (line,) = [line for line in response.read().decode().splitlines() if line.startswith(GAUGE)]
    assert line.endswith(r'unit="images",workload="my \"model\""} 256.0')
    meter.close()
    assert not gauges()


def test_training_may_go_on_and_a_later_fall_is_told(clock):
    meter = Meter("long")
    for step in range(4000):
        clock.now += 0.1 if step < 3000 else 0.125
        meter.step(32)
    assert "The rate fell by 20.0% after 5 min" in str(meter)
    assert [gauge.value for gauge in gauges()] == [pytest.approx(256)]
    assert max(window.steps for window in meter.result().windows) <= 6
    meter.close()


def test_a_very_short_loop_has_a_rate_and_an_empty_one_an_error(clock):
    meter = Meter("short")
    with pytest.raises(ValueError, match="counted no step"):
        meter.result()
    for _ in range(3):
        clock.now += 0.1
        meter.step(32)
    assert meter.result().rate.value == pytest.approx(320)
    assert "during its warm-up" in str(meter)
    meter.close()


def test_it_waits_for_an_accelerator_only_once_that_is_in_use(monkeypatch):
    import torch

    waits = []
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "synchronize", lambda: waits.append(time.monotonic()))
    for in_use in (False, True):
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda in_use=in_use: in_use)
        meter = Meter("waiting")
        meter.step(1)
        meter.close()
        assert len(waits) == in_use


def test_it_does_not_import_torch():
    program = (
        "import sys; from trainrate.meter import Meter; Meter('a').step(1);"
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_it_saves_an_ordinary_run_and_never_over_another(clock, tmp_path):
    meter = Meter("saved", unit="images")
    clock.now += 1
    while not meter.step(32):
        clock.now += 0.125
    meter.save(tmp_path / "new")
    with pytest.raises(FileExistsError, match="holds a run"):
        meter.save(tmp_path / "new")
    meter.close()
    run = read_run(tmp_path / "new/run.json")
    (result,) = run.results
    assert run.state == result.state == State.STATE_SUCCEEDED
    assert (result.name, result.device, result.rate.value) == ("saved", "cpu", 256)
    assert result.software.python == platform.python_version()
    assert result.telemetry.hosts


RANK = """
import time, torch.distributed as dist
from trainrate.meter import Meter
from trainrate.timing import peers

dist.init_process_group("gloo")
rank, steps = dist.get_rank(), 0
meter = Meter("all", max_duration=0.5)
while not meter.step(10 + rank):
    steps += 1
    time.sleep(0.002 * (1 + rank))
open(f"steps-{rank}", "w").write(str(steps))
meter.save("run")
if rank == 0:
    peers.ROLL_CALL_SECONDS = 0.1
    alone = Meter("only on rank 0", max_duration=0.1)
    while not alone.step(1):
        time.sleep(0.002)
    alone.save("alone")
dist.barrier()
dist.destroy_process_group()
"""


@pytest.mark.e2e
def test_the_ranks_of_torchrun_add_up_and_a_meter_on_one_rank_does_not_hang(tmp_path):
    (tmp_path / "rank.py").write_text(RANK)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    subprocess.run([*torchrun, "rank.py"], cwd=tmp_path, check=True)
    (together,), (alone,) = (read_run(tmp_path / d / "run.json").results for d in ("run", "alone"))
    assert (together.device, alone.device) == ("cpu:0,cpu:1", "cpu")
    assert all(window.items == 21 * window.steps for window in together.windows)
    assert all(window.items == window.steps for window in alone.windows)
    assert (tmp_path / "steps-0").read_text() == (tmp_path / "steps-1").read_text()
