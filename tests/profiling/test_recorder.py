"""Real steps under the real profiler, in this process."""

import ast
import gzip
import importlib.util
import json
import sys
import time

import pytest
import torch
from torch import nn

from tests.profiling import syncing
from tests.profiling.support import line_of, profile_of, synced_code
from trainrate.profiling import RECORDER, TRACE_FILE
from trainrate.profiling.lines import where
from trainrate.profiling.recorder import Recorder
from trainrate.profiling.summary import add_profile
from trainrate.results.masking import mask_result
from trainrate.v1.result_pb2 import Device, Result

PAUSE = 0.01


class Pause(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        time.sleep(PAUSE)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        time.sleep(2 * PAUSE)
        return gradient


def record(recorder, steps):
    for _ in range(steps):
        torch.ones(1).sum()
        recorder.step()


def test_every_kind_of_sync_is_named_with_its_line_and_nothing_else_is(tmp_path):
    profile = profile_of(syncing.make_step("cpu"), tmp_path)
    assert synced_code(profile) == syncing.expected()
    for sync in profile.host_syncs:
        assert sync.source.file == syncing.__file__
        assert sync.source.line == line_of(syncing.__file__, sync.source.code)
        assert sync.calls == 1 or "print" in sync.source.code


def test_a_closures_passes_are_not_the_optimizers_and_a_loaders_reads_are_no_syncs(tmp_path):
    class Slow(torch.utils.data.IterableDataset):
        def __iter__(self):
            while True:
                time.sleep(3 * PAUSE)
                yield torch.rand(1).item()

    weight = nn.Parameter(torch.ones(1))
    optimizer = torch.optim.Adam([weight])
    batches = iter(torch.utils.data.DataLoader(Slow()))

    def closure():
        loss = Pause.apply(weight).sum()
        loss.item()
        loss.backward()

    def step():
        next(batches)
        optimizer.step(closure)

    profile = profile_of(step, tmp_path, step_seconds=2)
    phases = profile.phases
    assert phases.forward >= PAUSE and phases.backward >= 2 * PAUSE and phases.data >= 3 * PAUSE
    assert phases.optimizer > 0 == phases.communication
    assert synced_code(profile) == {"loss.item()"}
    operators = {operator.name: operator for operator in profile.operators}
    assert operators["Pause"].source.code == "loss = Pause.apply(weight).sum()"
    assert operators["Pause"].calls == 1 and not operators["PauseBackward"].HasField("source")


def test_a_sync_in_a_library_has_both_lines_and_secrets_are_masked(tmp_path):
    file = tmp_path / "site-packages/logger/log.py"
    file.parent.mkdir(parents=True)
    file.write_text('def log(value, token):\n    return float(value)  # "é" \\\n')
    spec = importlib.util.spec_from_file_location("log", file)
    spec.loader.exec_module(library := importlib.util.module_from_spec(spec))

    def step():
        library.log(torch.ones(()), token="abcdefghijklm")

    result = Result(profile=profile_of(step, tmp_path))
    mask_result(result)
    (sync,) = result.profile.host_syncs
    line = step.__code__.co_firstlineno + 1
    assert where(sync.source) == f"test_recorder.py:{line}, in logger/log.py:2"
    assert sync.source.code == 'library.log(torch.ones(()), token="[masked]")'
    assert sync.source.library.code == 'return float(value)  # "é" \\'


def test_compiled_code_is_not_compiled_again_and_its_syncs_are_found(tmp_path):
    graphs = []

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph)
    def model(x):
        y = x.sin()
        if y.sum() > 0:
            y = y.cos()
        return y

    model(torch.ones(4))
    compiled, frames = len(graphs), torch._dynamo.utils.counters["frames"]["total"]
    profile = profile_of(lambda: model(torch.ones(4)), tmp_path)
    assert (len(graphs), torch._dynamo.utils.counters["frames"]["total"]) == (compiled, frames)
    assert synced_code(profile) == {"if y.sum() > 0:"}


def test_a_step_of_very_many_lines_keeps_its_syncs(tmp_path, monkeypatch):
    monkeypatch.setattr("trainrate.profiling.recorder._MOST_MARKS", 20)

    def step():
        for _ in range(50):
            torch.ones(()).item()
        int(torch.ones(()))

    found = {sync.source.code: sync.calls for sync in profile_of(step, tmp_path).host_syncs}
    assert found == {"torch.ones(()).item()": 50, "int(torch.ones(()))": 1}


def test_the_trace_is_in_the_chrome_format_and_the_hooks_are_given_back(tmp_path):
    hooks = sys.gettrace(), sys.getprofile()
    profile = profile_of(syncing.make_step("cpu"), tmp_path)
    assert (sys.gettrace(), sys.getprofile()) == hooks
    assert not torch.autograd._profiler_enabled()
    events = json.loads(gzip.decompress((tmp_path / TRACE_FILE).read_bytes()))["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert all({"name", "pid", "tid", "ts", "dur"} <= set(event) for event in slices)
    ends = sorted(event["ts"] for event in slices if event["name"] == "Step boundary")
    recorded = (ends[profile.steps] - ends[0]) / 1e6
    assert profile.steps * profile.step_seconds == pytest.approx(recorded, rel=1e-3)


@pytest.mark.parametrize(
    ("seconds", "period", "steps"), [(50e-6, 1, 311), (20, 1, 3), (20, 4, 9), (0, 1, 311)]
)
def test_a_rank_that_only_counts_takes_the_planned_steps(seconds, period, steps):
    recorder = Recorder(None, seconds, period=period)
    assert [recorder.step() for _ in range(steps)] == [False] * (steps - 1) + [True]
    assert not recorder.failure


def test_what_goes_wrong_is_a_warning(tmp_path):
    def warning(path, steps):
        recorder, result = Recorder(str(path), 0.2), Result()
        record(recorder, steps)
        recorder.close()
        add_profile(result, path, recorder.failure)
        assert not result.HasField("profile") and not result.files
        (text,) = result.warnings
        return text

    path = tmp_path / TRACE_FILE
    assert "training ended before a step" in warning(path, 2)
    assert "training ended before a step" in warning(path, 17)
    with torch.profiler.profile() as theirs:
        assert "another profiler is running" in warning(path, 30)
    assert "aten::sum" in {event.key for event in theirs.key_averages()}
    path.write_bytes(gzip.compress(b'{"traceEvents": [')[:-4])
    assert "FileExistsError" in warning(path / TRACE_FILE, 30)
    add_profile(result := Result(), path)
    assert "its trace cannot be read" in result.warnings[0]
    assert not torch.autograd._profiler_enabled()


def test_training_that_ends_early_keeps_its_steps_and_a_gpu_without_kernels_is_said(tmp_path):
    recorder, result = Recorder(str(tmp_path / TRACE_FILE), 0.2), Result()
    record(recorder, 19)
    recorder.close()
    result.devices.append(Device(name="mps"))
    add_profile(result, tmp_path / TRACE_FILE, recorder.failure)
    assert result.profile.steps == 2 and not result.profile.advice
    assert "only the host's time" in result.warnings[0]


def test_the_recorder_needs_only_torch_and_python_3_9():
    nodes = list(ast.walk(ast.parse(RECORDER.read_text(), feature_version=(3, 9))))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [name.name for node in nodes if isinstance(node, ast.Import) for name in node.names]
    assert {module.partition(".")[0] for module in modules} - sys.stdlib_module_names == {"torch"}
