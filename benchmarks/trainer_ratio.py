"""gpt and bert beside transformers' Trainer, and gpt compiled beside a plain compiled loop.

Usage: python -m benchmarks.trainer_ratio [gpt] [gpt_compiled] [bert] [--device cuda:0]

The two sides run in processes of their own, both with the harness's malloc settings, and take
turns, so that both meet the same machine. They have the same model, batch and precision, and both
use SDPA, clip gradients and use fused AdamW. A GPU gets the standard presets, in bf16. A CPU gets
fp32 on one thread and small batches, and gpt there is GPT-2's vocabulary on a body of four layers.
`--set model=gpt2` changes a parameter on both sides.

The Trainer does no logging or saving. It and the plain loop use transformers' own loss, so its BERT
computes logits at every position, and the workload only at the masked ones. Peak memory is what
torch allocates on a GPU after the first step, and on a CPU how far the resident set grows after the
imports.
"""

import argparse
import importlib
import itertools
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple
from unittest import mock

import psutil

from benchmarks.tutorial_ratio import FEWEST_TURNS, TURN_SECONDS, TurnLink
from trainrate.hardware.environment import CHILD_ENVIRONMENT
from trainrate.spec.spec import resolve
from trainrate.training.job import Job
from trainrate.v1.result_pb2 import Window
from trainrate_services.workloads import builtin_workload

ON_CPU = {
    "gpt": {"precision": "fp32", "model": "gpt2_mini", "batch_size": 2},
    "bert": {"precision": "fp32", "batch_size": 1, "sequence_length": 128},
}
BATCHES = 16
#: It is given the workload's name, the device, the changed parameters and its pipe.
Side = Callable[[str, str, dict[str, Any], Connection], None]


class StepLink(TurnLink):
    """Counts steps, since BERT's tokens differ between batches of one shape."""

    def report(self, window: Window, progress: float) -> None:
        super().report(Window(items=window.steps, seconds=window.seconds), progress)


def run_workload(name: str, device: str, changes: dict[str, Any], pipe: Connection) -> None:
    from trainrate.training.measurement import Measurement

    workload, link = builtin_workload(name), StepLink(pipe)
    job = Job(
        workload=workload.source,
        preset="standard",
        params=changes,
        limits={"sample_duration": TURN_SECONDS, "warmup": 0, "duration": 1e9},
        devices=[device],
        files=tempfile.gettempdir(),
    )
    Measurement(workload, job, link, link.clock, proof_steps=0).run(workload.import_train())


def gpt_parts(params: Any) -> tuple[Any, list[dict[str, Any]]]:
    import torch

    from trainrate_services.workloads.gpt.model import configuration

    config = configuration(params)
    rows = torch.randint(config.vocab_size, (BATCHES * params.batch_size, params.sequence_length))
    return config, [{"input_ids": row, "labels": row} for row in rows]


def bert_parts(params: Any) -> tuple[Any, list[dict[str, Any]]]:
    import torch

    from trainrate_services.workloads.bert.model import configuration
    from trainrate_services.workloads.bert.pretrain import MaskedPairs
    from trainrate_services.workloads.bert.task import Vocabulary

    config, count = configuration(params), BATCHES * params.batch_size
    text = torch.randint(config.vocab_size, (count * params.sequence_length,)).numpy()
    examples = MaskedPairs(text, params, Vocabulary(config.vocab_size, None), seed=0)
    pairs, places, hidden, counted, is_random = examples.batch(list(range(count))).arguments
    columns = pairs.inputs() | {
        "attention_mask": pairs.inputs()["attention_mask"][:, 0, 0],
        "labels": torch.full_like(pairs.tokens, -100).scatter(
            1, places, hidden.where(counted, -100)
        ),
        "next_sentence_label": is_random,
    }
    return config, [{name: rows[row] for name, rows in columns.items()} for row in range(count)]


class Turns:
    """For the other side's loop, what `StepLink` is for the workload."""

    def __init__(self, pipe: Connection, device: str) -> None:
        self.pipe, self.on_cpu = pipe, device == "cpu"
        self.steps, self.began, self.is_first = 0, time.perf_counter(), True

    def end_step(self) -> None:
        import torch

        self.steps += 1
        if time.perf_counter() - self.began < TURN_SECONDS:
            return
        if not self.on_cpu:
            torch.accelerator.synchronize()
            if self.is_first:  # as the harness does, to leave out the autotuner's workspace
                torch.accelerator.reset_peak_memory_stats()
        self.pipe.send(self.steps / (time.perf_counter() - self.began))
        if not self.pipe.recv():
            sys.exit()
        self.steps, self.began, self.is_first = 0, time.perf_counter(), False


def their_parts(name: str, changes: dict[str, Any]) -> tuple[Any, list[dict[str, Any]], Any]:
    """transformers' model, its examples, and the workload's settings."""
    from transformers import AutoModelForCausalLM, AutoModelForPreTraining

    settings = resolve(builtin_workload(name).spec, "standard", changes)
    config, rows = {"gpt": gpt_parts, "bert": bert_parts}[name](settings.params)
    kind: Any = AutoModelForCausalLM if name == "gpt" else AutoModelForPreTraining
    return kind.from_config(config, attn_implementation="sdpa"), rows, settings


def run_trainer(name: str, device: str, changes: dict[str, Any], pipe: Connection) -> None:
    import transformers

    class Callback(transformers.TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            turns.end_step()

    turns = Turns(pipe, device)
    model, rows, settings = their_parts(name, changes)
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=settings.params.batch_size,
            learning_rate=settings.params.lr,
            weight_decay=settings.params.weight_decay,
            max_grad_norm=1.0,
            optim="adamw_torch_fused",
            max_steps=10**9,
            bf16=settings.training.precision == "bf16",
            use_cpu=device == "cpu",
            logging_strategy="no",
            save_strategy="no",
            disable_tqdm=True,
        )
        transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[Callback()]).train()


def run_compiled_loop(name: str, device: str, changes: dict[str, Any], pipe: Connection) -> None:
    import torch

    turns = Turns(pipe, device)
    model, rows, settings = their_parts(name, changes)
    params, is_bf16 = settings.params, settings.training.precision == "bf16"
    compiled = torch.compile(model.to(device))
    optimizer = torch.optim.AdamW(
        model.parameters(), params.lr, weight_decay=params.weight_decay, fused=True
    )
    tokens = torch.stack([row["input_ids"] for row in rows]).to(device)
    for batch in itertools.cycle(tokens.split(params.batch_size)):
        with torch.autocast(tokens.device.type, torch.bfloat16, enabled=is_bf16):
            loss = compiled(input_ids=batch, labels=batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        turns.end_step()


def run_side(side: Side, name: str, device: str, changes: dict[str, Any], pipe: Connection) -> None:
    """Sends its peak memory last."""
    if device != "cpu":  # the Trainer would take every GPU that it sees
        index, visible = int(device.partition(":")[2]), os.environ.get("CUDA_VISIBLE_DEVICES")
        os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[index] if visible else str(index)
        device = "cuda:0"
    import torch

    torch.set_num_threads(1)
    builtin_workload(name).import_train()
    if changes.get("compile") or side is run_trainer:
        importlib.import_module(
            "transformers.trainer" if side is run_trainer else "torch._inductor.compile_fx"
        )
    imported = psutil.Process().memory_info().rss
    try:
        side(name, device, changes, pipe)
    except SystemExit:
        grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - imported
        pipe.send(grown if device == "cpu" else torch.accelerator.max_memory_allocated())


class Comparison(NamedTuple):
    workload: str
    other: Side
    other_name: str
    #: The least ratio of the rates on a GPU; on a CPU it is 1.
    least_on_gpu: float = 1.0
    most_memory: float | None = None


COMPARISONS = {
    "gpt": Comparison("gpt", run_trainer, "the Trainer", 1.15, 0.7),
    "gpt_compiled": Comparison("gpt", run_compiled_loop, "the compiled loop", 1.0, 0.7),
    "bert": Comparison("bert", run_trainer, "the Trainer"),
}


def compare(case: Comparison, options: argparse.Namespace) -> tuple[list[list[float]], list[int]]:
    """Both sides' steps a second in each turn, after two that warm up, and their peak memory."""
    context = multiprocessing.get_context("spawn")
    changes = ON_CPU[case.workload] if options.device == "cpu" else {}
    changes = changes | dict(text.split("=", 1) for text in options.set)
    changes["compile"] = case.other is run_compiled_loop
    sides = []
    for side in (run_workload, case.other):
        pipe, theirs = context.Pipe()
        arguments = side, case.workload, options.device, changes, theirs
        process = context.Process(target=run_side, args=arguments)
        with mock.patch.dict(os.environ, CHILD_ENVIRONMENT):
            process.start()
        theirs.close()
        sides.append((pipe, process))

    def ask(*, go_on: bool) -> list[Any]:
        answers = []
        for pipe, _ in sides:
            pipe.send(go_on)
            answers.append(pipe.recv())
        return answers

    try:
        for pipe, _ in sides:
            pipe.recv()
        ask(go_on=True)
        turns: list[list[float]] = []
        deadline = time.perf_counter() + options.seconds
        while len(turns) < FEWEST_TURNS or time.perf_counter() < deadline:
            turns.append(ask(go_on=True))
        peaks = ask(go_on=False)
        for _, process in sides:
            process.join()
    finally:
        for _, process in sides:
            process.kill()
    return turns, peaks


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("comparisons", nargs="*", default=list(COMPARISONS))
    parser.add_argument("--device", default="cpu", help="cpu, or cuda:N")
    parser.add_argument("--seconds", type=float, default=35, help="for each comparison")
    parser.add_argument("--set", action="append", default=[], metavar="PARAMETER=VALUE")
    options = parser.parse_args()
    missed = False
    for name in options.comparisons:
        case = COMPARISONS[name]
        turns, (our_peak, their_peak) = compare(case, options)
        low, ratio, high = statistics.quantiles([a / b for a, b in turns], method="inclusive")
        ours, theirs = map(statistics.median, zip(*turns, strict=True))
        target = 1.0 if options.device == "cpu" else case.least_on_gpu
        share, most = our_peak / their_peak, case.most_memory
        slow, large = ratio < target, most is not None and share > most
        missed |= slow or large
        print(
            f"{name}: {ours:.3f} steps/s, {case.other_name} {theirs:.3f}; ratio {ratio:.2f} "
            f"(quartiles {low:.2f}-{high:.2f}, target {target}){'  MISSED' * slow}\n"
            f"  peak memory {our_peak / 1e9:.2f} GB and {their_peak / 1e9:.2f}; ratio {share:.2f}"
            f"{f' (target {most})' * bool(most)}{'  MISSED' * large}",
            flush=True,
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
