"""The command's side, with reports from a script whose clock is made up."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.timing.support import Clock
from trainrate.hooks.channel import Report
from trainrate.timing.limits import Limits
from trainrate.timing.timer import Timer
from trainrate_services.cli.commands.measure.tally import FIRST_STEPS, Tally
from trainrate_services.cli.commands.measure.words import script_name, shown


def follow(tally, seconds=lambda step: 0.125, samples=lambda step: 8, ranks=1):
    """Closes windows as the answers ask, until the tally is satisfied."""
    now, step, without_batch = 100.0, 0, 0
    while tally.timer.progress < 1:
        due, report = tally.next_window(ranks), Report(opened=now)
        while not report.ends or not (
            len(report.ends) >= due.steps
            or report.samples >= due.samples
            or now - report.opened >= due.seconds
        ):
            now, count, step = now + seconds(step), samples(step), step + 1
            report.ends.append(now)
            report.samples += count or 0
            report.uncounted = "no_loader" if count is None else ""
            report.steps_without_batch = without_batch = 0 if count else without_batch + 1
        tally.add([report] * ranks)
    return tally.result()


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.lists(st.integers(4, 40), min_size=1, max_size=9),
    st.sampled_from([Limits(max_duration=12), Limits(duration=3), Limits(max_count=500)]),
)
def test_a_script_gets_the_very_result_that_a_workload_would(ticks, limits):
    def seconds(step):
        return ticks[step % len(ticks)] / 128

    clock, step = Clock(), 0
    timer = Timer(limits, first_steps=FIRST_STEPS, clock=clock)
    while timer.progress < 1:
        clock.now, step = clock.now + seconds(step), step + 1
        if timer.add_step(8):
            timer.close_window()
    found, expected = follow(Tally(limits, None), seconds), timer.result()
    assert (found.windows, found.rate) == (expected.windows, expected.rate)
    assert found.step_time == expected.step_time


@pytest.mark.parametrize(("items_per_step", "rate"), [(None, 192), (100, 2400)])
def test_ranks_add_up(items_per_step, rate):
    assert follow(Tally(Limits(), items_per_step), ranks=3).rate.value == pytest.approx(rate)


def test_ranks_that_lag_by_turns_lose_no_time():
    tally = Tally(Limits(), None)
    for step in range(1, 41):
        tally.add(
            [
                Report(step + (step + rank) % 2 / 4, [step + 1 + (step + 1 + rank) % 2 / 4], 8)
                for rank in range(2)
            ]
        )
    assert tally.result().rate.value == 16


@pytest.mark.parametrize(
    ("samples", "why", "rate"),
    [
        (lambda step: None, "no_loader", 8),
        (lambda step: 32 if step < 20 else 0, "kept_batches", 8),
        (lambda step: 32 if step else None, "", 256),
    ],
)
def test_the_rate_is_in_steps_where_samples_cannot_be_counted(samples, why, rate):
    tally = Tally(Limits(min_duration=20), None)
    assert follow(tally, samples=samples).rate.value == pytest.approx(rate)
    assert tally.uncounted == why


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("/opt/old/bin/python -u /a/b/train.py --config c.py", "train"),
        ("torchrun --nproc-per-node 8 src/train.py -m big", "train"),
        ("python -m torch.distributed.run --standalone train.py", "train"),
        ("accelerate launch -m lab.train --lr 1", "lab.train"),
        ("env A=1 bash ./train.sh", "train"),
        ("/opt/bin/fairseq-train data", "fairseq-train"),
    ],
)
def test_the_name_is_the_scripts_wherever_it_lies(command, name):
    assert script_name(command.split()) == name


def test_secrets_in_the_command_are_masked_and_the_rest_is_kept():
    words = ["env", "WANDB_API_KEY=a1", "python", "a b.py", "--hf-token", "b2", "--password=c3"]
    words += ["--max-tokens", "512", "--tokenizer", "gpt2", "https://me:d4@host/x", "\udcff"]
    line = shown(words)
    assert not any(secret in line for secret in ("a1", "b2", "c3", "d4"))
    assert "'a b.py'" in line
    assert "--max-tokens 512 --tokenizer gpt2" in line
    line.encode()
