import re
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from tests.processes import trainrate, two_cores
from tests.support import samples_root, train_steps
from trainrate.errors import Unsupported, UsageError, WrongResult
from trainrate.results.runs import read_run
from trainrate.spec.spec import resolve
from trainrate_services.workloads._shared.collectives import Numbers
from trainrate_services.workloads.collectives import train as collectives
from trainrate_services.workloads.collectives.spec import NAMES, SPEC

TRAIN = collectives.train
SHORT = {"kibibytes": [4]}
CALLS = {
    "all_gather": ("all_gather_single", "all_gather_into_tensor"),
    "reduce_scatter": ("reduce_scatter_single", "reduce_scatter_tensor"),
    "all_to_all": ("all_to_all_single",),
}


def stand_in_for_others(monkeypatch, ranks, rank=0, spoil=lambda name, output: None):
    """Run as one rank of a process group whose others are absent. Returns each call's size."""
    calls = []

    def train(params, ctx):
        ctx.rank, ctx.world_size = rank, ranks
        return TRAIN(params, ctx)

    def inputs(own):
        with torch._C.DisableTorchFunction():  # the other ranks' work is not this one's
            numbers = Numbers(len(own), 0, own.device)
            return torch.stack([own if r == rank else numbers.of(r) for r in range(ranks)])

    def done(name, output, size):
        spoil(name, output)
        calls.append((name, size))

    def all_reduce(buffer, op=None):
        if buffer.numel() == 1:  # a time, or an error
            return buffer if op else buffer.mul_(ranks)
        is_first = torch.equal(buffer, Numbers(len(buffer), 0, buffer.device).of(rank))
        buffer.copy_(inputs(buffer).sum(0) if is_first else buffer * ranks)
        return done("all_reduce", buffer, buffer.nbytes)

    answers = {
        "all_gather": lambda every: every,
        "reduce_scatter": lambda every: every.sum(0).chunk(ranks)[rank],
        "all_to_all": lambda every: every.chunk(ranks, 1)[rank],
    }
    for name, functions in CALLS.items():

        def call(output, own, name=name):
            output.copy_(answers[name](inputs(own)).flatten())
            done(name, output, max(output.nbytes, own.nbytes))

        for function in functions:
            monkeypatch.setattr(dist, function, call, raising=False)
    monkeypatch.setattr(dist, "all_reduce", all_reduce)
    monkeypatch.setattr(collectives, "train", train)
    return calls


def observe_items(monkeypatch):
    calls, paced = stand_in_for_others(monkeypatch, 2), collectives.paced_steps
    monkeypatch.setattr(collectives, "TIMED_CALLS", 1)
    monkeypatch.setattr(collectives, "WARMUP_CALLS", 1)
    monkeypatch.setattr(collectives, "paced_steps", lambda ctx: calls.clear() or paced(ctx))
    return lambda: sum(size / (2 if name == "all_reduce" else 4) for name, size in calls)


@pytest.fixture(autouse=True)
def few_calls(monkeypatch):
    monkeypatch.setattr(collectives, "WARMUP_CALLS", 2)
    monkeypatch.setattr(collectives, "TIMED_CALLS", 2)


def sweep(steps=1, **params):
    return train_steps("collectives", steps, **SHORT | params).result.interconnect.collectives


def test_effect_of_collectives(monkeypatch):
    calls = stand_in_for_others(monkeypatch, 2)
    rows = sweep(collectives="All-to-All, all_gather,all_gather")
    assert [row.name for row in rows] == ["all_to_all", "all_gather"]
    assert {name for name, _ in calls} == {"all_to_all", "all_gather"}


def test_effect_of_kibibytes(monkeypatch):
    calls = stand_in_for_others(monkeypatch, 3)
    rows = [(row.name, row.bytes) for row in sweep(kibibytes=[3, 1])]
    assert rows == list(dict.fromkeys(calls))
    assert [size for _, size in rows] == [1024, 3072, *[1008, 3072] * 3]


@pytest.mark.parametrize("name", ["all_reduce", "all_gather"])
def test_size_and_bandwidths_are_those_of_real_nccl_tests(name, monkeypatch):
    log = (samples_root() / f"hardware-logs/nccl-tests/{name.replace('_', '')}.log").read_text()
    line = re.search(r"^ +1048576 .*", log, re.M)[0]
    microseconds, algbw, busbw = map(float, line.split()[-8:-5])
    stand_in_for_others(monkeypatch, 8)
    monkeypatch.setattr(collectives, "seconds_per_call", lambda *_: microseconds / 1e6)
    (row,) = sweep(collectives=name, kibibytes=[1024])
    assert (row.algbw / 1e9, row.busbw / 1e9) == pytest.approx((algbw, busbw), rel=1e-3)


@pytest.mark.parametrize(("ranks", "rank"), [(2, 1), (7, 3)])
@pytest.mark.parametrize("name", NAMES)
def test_every_rank_checks_every_collective(name, ranks, rank, monkeypatch):
    def spoil(_, output):
        output[-1] *= 1.01

    ctx = SimpleNamespace(
        rank=rank, world_size=ranks, seed=0, device=torch.device("cpu"), devices=[]
    )
    stand_in_for_others(monkeypatch, ranks, rank)
    row = collectives.measure(name, 4096, ctx)
    assert row.busbw / row.algbw == pytest.approx((1 + (name == "all_reduce")) * (1 - 1 / ranks))
    stand_in_for_others(monkeypatch, ranks, rank, spoil)
    with pytest.raises(WrongResult, match=f"{name.replace('_', '-')} on {ranks} devices"):
        collectives.measure(name, 4096, ctx)


@pytest.mark.parametrize("wrong_step", [2, 4])
def test_a_wrong_number_in_the_timed_part_fails_the_run(wrong_step, monkeypatch):
    def spoil(_, output):
        if len(calls) + 1 == wrong_step:
            output[0] = torch.nan

    calls = stand_in_for_others(monkeypatch, 2, 0, spoil)
    monkeypatch.setattr(collectives, "measure", lambda *_: {})
    monkeypatch.setattr(collectives, "STEPS_BETWEEN_CHECKS", 2 if wrong_step == 2 else 3)
    with pytest.raises(WrongResult, match="An all-gather"):
        sweep(4, collectives="all_gather")


def test_a_collective_that_stops_writing_its_output_fails_the_run(monkeypatch):
    stand_in_for_others(monkeypatch, 2)
    calls = iter([dist.all_to_all_single] * 2)
    monkeypatch.setattr(dist, "all_to_all_single", lambda *both: next(calls, slice)(*both))
    with pytest.raises(WrongResult):
        sweep(collectives="all_to_all")


def test_a_wrong_name_and_one_device_are_refused():
    with pytest.raises(UsageError, match="Did you mean 'all_gather'"):
        resolve(SPEC, "tiny", {"collectives": "all_reduce,allgather"})
    with pytest.raises(Unsupported, match="has only one"):
        train_steps("collectives", 1)


@two_cores
@pytest.mark.e2e
def test_two_real_ranks_show_and_store_the_tables_of_all_three_probes(tmp_path):
    briefly = ["--device=cpu:0,cpu:1", "--duration=0.1", "--warmup=0", "--placement=together"]
    probes = ["collectives", "peer_copy", "checkpoint"]
    done = trainrate("run", *probes, *briefly, "--mebibytes=2", f"--out={tmp_path}")
    assert done.returncode == 0, done.stdout + done.stderr
    for name in NAMES:
        assert len(re.findall(rf"^{name} +\d+ [KM]iB( +[\d.,e-]+){{3}}$", done.stdout, re.M)) == 4
    assert re.search(r"^cpu:1 +[\d.]+ +-$", done.stdout, re.M)
    assert re.search(r"^save +[\d.]+ +GB/s\nload +[\d.]+ +GB/s$", done.stdout, re.M)
    swept, copied, saved = read_run(tmp_path / "run.json").results
    assert len(swept.interconnect.collectives) == 16 and swept.transports == ["gloo"]
    assert {window.items / window.steps for window in swept.windows} == {2.5 * 2**22}
    assert len(copied.interconnect.peer_copies) == 2
    assert {window.items / window.steps for window in saved.windows} == {2 * 2 * 2**21}
