import pytest
import torch

from tests.processes import run_json, two_cores
from tests.support import train_steps
from trainrate.errors import Unsupported, WrongResult
from trainrate_services.workloads._shared.collectives import Numbers
from trainrate_services.workloads.all_reduce import train as all_reduce

TRAIN = all_reduce.train


def stand_in_for_others(monkeypatch, ranks, spoil=lambda number, buffers: None):
    """Run as rank 0 of a process group whose other ranks are absent. Returns each call's bytes."""
    sizes, others = [], []

    def train(params, ctx):
        ctx.world_size = ranks
        return TRAIN(params, ctx)

    def add_up(buffer):
        numbers = Numbers(len(buffer), 0, buffer.device)
        if torch.equal(buffer, numbers.of(0)):
            others[:] = map(numbers.of, range(1, ranks))
        buffers = [buffer, *others]
        total = sum(buffers)
        for each in buffers:
            each.copy_(total)
        spoil(len(sizes), buffers)
        sizes.append(buffer.nbytes)

    monkeypatch.setattr(all_reduce, "train", train)
    monkeypatch.setattr(torch.distributed, "all_reduce", add_up)
    return sizes


def observe_items(monkeypatch):
    sizes = stand_in_for_others(monkeypatch, 2)
    return lambda: sum(sizes) / 2


@pytest.mark.parametrize(("ranks", "mebibytes", "factor"), [(7, 1, 12 / 7), (8, 2, 1.75)])
def test_effect_of_mebibytes(ranks, mebibytes, factor, monkeypatch):
    sizes = stand_in_for_others(monkeypatch, ranks)
    trained = train_steps("all_reduce", 75, mebibytes=mebibytes)  # past the first reset
    assert set(sizes) == {mebibytes * 2**20}
    assert ranks * trained.items[-1] == pytest.approx(factor * sizes[-1])


@pytest.mark.parametrize(("step", "factor"), [(3, 1.01), (3, torch.nan), (68, 0.0)])
def test_one_wrong_number_on_another_device_fails_the_run(step, factor, monkeypatch):
    def spoil(number, buffers):
        if number == step:
            buffers[5][-1] *= factor

    stand_in_for_others(monkeypatch, 8, spoil)
    with pytest.raises(WrongResult, match="An all-reduce on 8 devices"):
        train_steps("all_reduce", 70, mebibytes=1)


def test_an_all_reduce_that_does_nothing_fails_the_run(monkeypatch):
    stand_in_for_others(monkeypatch, 2)
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda buffer: None)
    with pytest.raises(WrongResult):
        train_steps("all_reduce", 2, mebibytes=1)


def test_one_device_is_not_a_pass():
    with pytest.raises(Unsupported, match="has only one"):
        train_steps("all_reduce", 1)


@two_cores
def test_two_real_ranks_report_bus_bandwidth(tmp_path):
    arguments = ["--device=cpu:0,cpu:1", "--mebibytes=1", f"--max-count={210 * 2**20}"]
    (result,) = run_json(tmp_path, "all_reduce", *arguments)["results"]
    assert (result["device"], result["transports"]) == ("cpu:0,cpu:1", ["gloo"])
    assert {window["items"] / window["steps"] for window in result["windows"]} == {2**20}
