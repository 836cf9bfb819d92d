"""Traces made up in the form that Kineto gives a GPU's, so that every time is known."""

import gzip
import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainrate.profiling.spans import Spans
from trainrate.profiling.summary import summarize
from trainrate.profiling.trace import read_trace

MAIN, AUTOGRAD, OTHER = 100, 101, 102
NODE = "autograd::engine::evaluate_function: "


class Timeline:
    """Times are microseconds from the start of the current step."""

    def __init__(self):
        self.events, self.origin, self.ids = [], 0, itertools.count(1)

    def add(self, category, name, start, length, thread=MAIN, **args):
        times = {"ts": 88e9 + self.origin + start, "dur": length}
        self.events.append(
            {"ph": "X", "cat": category, "name": name, "tid": thread, **times, "args": args}
        )

    def launch(self, operator, at, kernel, start, length, thread=MAIN, call="cudaLaunchKernel"):
        link = next(self.ids)
        self.add("cpu_op", operator, at, 8, thread)
        self.add("cuda_runtime", call, at + 2, 4, thread, correlation=link)
        category = "gpu_memcpy" if kernel.startswith("Memcpy") else "kernel"
        self.add(category, kernel, start, length, 7, correlation=link)
        self.add("gpu_user_annotation", "Optimizer.step#Adam.step", start, length, 7)
        self.events.append({"ph": "f", "cat": "ac2g", "name": "ac2g", "id": link, "ts": start})

    def profile(self, step, length, folder, measured=None):
        """A lead-in step, two timed ones, and one with marks."""
        for number in range(4):
            step(self, marked=number == 3)
            self.origin += length
            self.add("user_annotation", "Step boundary", 0, 0.5)
        marks = {
            f"line {line}": {"call": "", "lines": [{"file": "/a/t.py", "line": line, "code": ""}]}
            for line in range(9)
        }
        legend = {"step": "Step boundary", "fetch": "Fetch", "timed_steps": 2, "marks": marks}
        document = json.dumps({"trainrate": legend, "traceEvents": self.events})
        (folder / "trace").write_bytes(gzip.compress(document.encode()))
        return summarize(read_trace(folder / "trace"), (measured or length) / 1e6)


def microseconds(profile):
    return {field.name: round(seconds * 1e6) for field, seconds in profile.phases.ListFields()}


def test_kernels_count_for_the_phase_that_launched_them_however_late_they_run(tmp_path):
    def step(timeline, marked):
        late = 700  # the GPU is most of a step behind the host
        timeline.add("user_annotation", "Fetch", 1, 300)
        timeline.launch("aten::copy_", 290, "Memcpy HtoD (Pinned -> Device)", late, 20)
        timeline.launch("aten::addmm", 310, "sm90_xmma_gemm", late + 20, 280)
        timeline.add("cpu_op", NODE + "AddmmBackward0", 400, 20, AUTOGRAD)
        timeline.launch("aten::mm", 405, "sm90_xmma_gemm", late + 300, 500, AUTOGRAD)
        timeline.add("cpu_op", NODE + "torch::autograd::AccumulateGrad", 430, 30, AUTOGRAD)
        timeline.launch(
            "record_param_comms", 440, "ncclDevKernel_AllReduce", late + 600, 350, AUTOGRAD
        )
        timeline.launch("aten::_foreach_norm", 470, "lpnorm", late + 950, 10)
        timeline.add("user_annotation", "Optimizer.step#Adam.step", 500, 50)
        timeline.add("cpu_op", "aten::item", 502, 3)  # a step counter on the host
        timeline.launch("aten::_fused_adam_", 510, "multi_tensor_apply", late + 960, 40)
        timeline.add("cuda_runtime", "cudaStreamWaitEvent", 600, 2, correlation=0)
        timeline.add("cuda_runtime", "cudaEventSynchronize", 600, 9, OTHER, correlation=0)

    profile = Timeline().profile(step, 1000, tmp_path)
    assert profile.on_gpu and profile.step_seconds == pytest.approx(1e-3)
    parts = {"data": 20, "forward": 280, "backward": 500, "optimizer": 50, "communication": 150}
    assert microseconds(profile) == parts
    costs = [(each.name, round(each.seconds * 1e6), each.calls) for each in profile.operators[:2]]
    assert costs == [("aten::mm", 500, 1), ("ncclDevKernel_AllReduce", 350, 1)]
    assert not profile.host_syncs
    assert [advice.cause for advice in profile.advice] == ["communication"]


def stalling_step(timeline, marked):
    timeline.add("user_annotation", "Fetch", 1, 50)
    timeline.launch("aten::sort", 100, "radixSort", 110, 400)
    timeline.add("cpu_op", "aten::item", 200, 320)
    timeline.add("cpu_op", "aten::_local_scalar_dense", 201, 318)
    timeline.add("cuda_runtime", "cudaStreamSynchronize", 210, 305, correlation=0)
    timeline.add("cuda_runtime", "cudaDeviceSynchronize", 600, 5, correlation=0)
    timeline.launch("CompiledFunction", 700, "triton_poi_0", 710, 90, call="cudaGraphLaunch")
    for line, time in enumerate((1, 90, 190, 590, 690, 790, 890, 990) * marked):
        timeline.add("user_annotation", f"line {line}", time, 0.5)


def test_an_idle_gpu_is_put_down_to_the_syncs_and_a_slow_operator_has_its_line(tmp_path):
    profile = Timeline().profile(stalling_step, 1000, tmp_path)
    assert microseconds(profile) == {"data": 50, "forward": 490, "idle": 460}
    syncs = [(sync.source.line, sync.call, sync.calls) for sync in profile.host_syncs]
    assert syncs == [(2, "aten::item", 1), (3, "cudaDeviceSynchronize", 1)]
    assert [operator.name for operator in profile.operators] == ["aten::sort", "triton_poi_0"]
    sync, operator = (advice.message for advice in profile.advice)
    assert sync.startswith("The GPU is idle for 46% of a step, and the host syncs at t.py:2.")
    assert operator.startswith("aten::sort takes 40% of a step, at t.py:1.")


def test_idle_time_that_the_profiler_caused_is_no_finding(tmp_path):
    profile = Timeline().profile(stalling_step, 1000, tmp_path, measured=560)
    assert [advice.cause for advice in profile.advice] == ["operator"]


spans = st.tuples(st.integers(0, 30), st.integers(0, 30)).map(lambda pair: tuple(sorted(pair)))


@given(st.lists(spans), spans)
def test_spans_cover_what_a_set_of_their_points_does(given_spans, window):
    points = {point for span in given_spans for point in range(*span)}
    union = Spans(given_spans)
    assert {point for point in range(31) if point in union} == points
    assert union.within(*window) == len(points & set(range(*window)))
