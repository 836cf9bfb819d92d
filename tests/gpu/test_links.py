"""`collectives`, `peer_copy` and `checkpoint`."""

import re
import subprocess

import pytest
import torch

from tests.gpu.test_probes import calls_per_second
from tests.processes import run_json
from tests.support import train_steps
from tests.workloads.test_checkpoint import after_saving, flip
from trainrate.analysis.measurements import gather
from trainrate.analysis.peer_copies import slow_peer_copies
from trainrate.errors import WrongResult
from trainrate.results.peer_paths import path_name
from trainrate.results.runs import read_run
from trainrate.training.devices import accelerator_names, identify
from trainrate_services.workloads.collectives.spec import NAMES, Params

pytestmark = pytest.mark.gpu


@pytest.fixture
def pair(gpus):
    if len(gpus) < 2:
        pytest.skip("needs two accelerators")
    return gpus


def measure(folder, devices, *arguments):
    run_json(folder, *arguments, f"--device={','.join(devices)}", "--duration=3")
    return read_run(folder / "run.json").results


def test_the_sweep_agrees_with_all_reduce_and_with_the_timed_rate(pair, tmp_path):
    swept, reduced = measure(tmp_path, pair, "collectives", "all_reduce")
    rows = swept.interconnect.collectives
    assert len(rows) == len(NAMES) * len(Params().kibibytes) and "gloo" not in swept.transports
    largest = [row for row in rows if row.bytes == 2**29]
    assert largest[0].busbw == pytest.approx(reduced.rate.value, rel=0.1)
    together = sum(row.busbw * row.seconds for row in largest) / sum(r.seconds for r in largest)
    assert swept.rate.value == pytest.approx(together, rel=0.1)


def test_peer_copy_agrees_with_a_plain_loop_and_with_nvidia_smi(pair, tmp_path):
    (result,) = measure(tmp_path, pair, "peer_copy")
    copy = result.interconnect.peer_copies[0]
    source, target = (torch.zeros(2**28, dtype=torch.uint8, device=name) for name in pair)
    plain = source.nbytes * calls_per_second(lambda: target.copy_(source, non_blocking=True))
    assert copy.bandwidth == pytest.approx(plain, rel=0.05)
    assert copy.path.peer_access == torch.cuda.can_device_access_peer(0, 1)
    if torch.version.cuda:
        listed = subprocess.check_output(["nvidia-smi", "-L"], text=True).splitlines()
        row, column = (
            next(n for n, line in enumerate(listed) if identify(name).uuid in line) for name in pair
        )
        table = subprocess.check_output(["nvidia-smi", "topo", "-m"], text=True)
        cells = re.search(rf"^GPU{row}\s(.*)", table, re.M)[1].split()
        assert path_name(copy.path).removesuffix("/host") == cells[column]


def test_no_pair_of_a_healthy_node_is_named(pair, tmp_path):
    """On all its GPUs, which takes seconds."""
    (result,) = measure(tmp_path, accelerator_names(), "peer_copy")
    count, copies = len(result.devices), result.interconnect.peer_copies
    assert len(copies) == count * (count - 1) or count > 9
    assert not list(slow_peer_copies(gather([result])))
    # The timed copies do not overlap, or they would be faster than the pairs alone.
    assert result.rate.value < 1.05 * len(copies) / sum(1 / copy.bandwidth for copy in copies)


@pytest.mark.parametrize("serialization", ["raw", "torch_save"])
def test_a_sharded_checkpoint_returns_to_the_gpus(serialization, gpus, tmp_path):
    (folder := tmp_path / "folder").mkdir()
    arguments = [f"--folder={folder}", "--mebibytes=256", f"--serialization={serialization}"]
    (result,) = measure(tmp_path / "out", gpus, "checkpoint", *arguments)
    assert min(result.metrics[f"{phase}_bytes_per_second"] for phase in ("save", "load")) > 0
    assert result.peak_memory.device_bytes >= 2**28 and not list(folder.iterdir())


def test_a_flipped_byte_fails_a_checkpoint_on_a_gpu(on_gpu, monkeypatch):
    after_saving(monkeypatch, lambda files: flip(files[-1], 12_345))
    with pytest.raises(WrongResult, match="differs in 1 of"):
        train_steps("checkpoint", 1, job=on_gpu, mebibytes=100)
