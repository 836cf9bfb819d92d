"""What was measured is kept: when terminals close, processes die, and runs meet in one folder."""

import asyncio
import json
import os
import pty
import random
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest

from benchmarks.stack import COORDINATOR, TORCHLESS
from tests.faults.support import ENDLESS, SHORT, one_node, outcomes, start, watch
from tests.processes import PATIENCE, TRAINRATE, is_alive, results_of, serve, trainrate, wait_until
from trainrate.errors import UsageError
from trainrate.hardware.devices import DeviceProbe
from trainrate.results.partial import PartialResults
from trainrate.results.runs import new_run, read_run, to_json
from trainrate.rpc.live import LiveRun
from trainrate.spec.workload import load_workload
from trainrate.timing.windows import steady_rate
from trainrate.v1 import coordinator_pb2 as pb
from trainrate.v1 import workload_pb2
from trainrate.v1.event_pb2 import Progress
from trainrate.v1.result_pb2 import Result, Run, State, Window
from trainrate_services.cli.commands.run.encoder import RunEncoder
from trainrate_services.cli.commands.run.folder import RunFolder
from trainrate_services.worker.jobs import REMEMBERED_JOBS, Jobs
from trainrate_services.worker.journal import Journal
from trainrate_services.worker.planners import Planners

QUICKLY = ["--device=cpu", "--warmup=0", "--sample-duration=0.01"]
# Makes its input its controlling terminal, as a login does, and runs the rest of its arguments.
LOGIN = """
import os, signal, sys
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests themselves may run under nohup
os.login_tty(0)
os.execvp(sys.argv[1], sys.argv[1:])
"""


@contextmanager
def on_terminal(folder, *command):
    """Gives the process once it measures, and a function that closes its terminal."""
    terminal, screen = pty.openpty()
    variables = os.environ | {"TMPDIR": str(folder), "TERM": "dumb"}
    command = [sys.executable, "-c", LOGIN, *map(str, command), *QUICKLY, f"--out={folder}/out"]
    process = subprocess.Popen(command, stdin=screen, env=variables)
    os.close(screen)
    try:
        with os.fdopen(terminal, "rb", buffering=0) as reader:
            shown = b""
            while b"steps/s" not in shown:
                shown += reader.read(4096)
            yield process, reader.close
    finally:
        process.kill()
        process.wait()


def saved(folder):
    return read_run(folder / "out/run.json")


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def planner_in(state, node="a"):
    return Planners([load_workload(TORCHLESS)], node=node, probe=DeviceProbe(), state=state)


def until_measured(events):
    """The windows that the events have brought by the time that one is past the warm-up."""
    windows = []
    for progress in (event.progress for event in events if event.HasField("progress")):
        windows[progress.first_window :] = progress.windows
        if not progress.warmup:
            break
    return windows


def test_a_hang_up_ends_the_run_as_ctrl_c_does(tmp_path):
    with on_terminal(tmp_path, *TRAINRATE, "run", TORCHLESS, "--duration=1h") as (client, hang_up):
        wait_until(lambda: saved(tmp_path).results[0].partial_rate.value)
        hang_up()
        client.send_signal(signal.SIGHUP)  # the shell passes its own on
        assert client.wait(PATIENCE) == 3
    run = saved(tmp_path)
    (result,) = run.results
    assert run.state == result.state == State.STATE_CANCELLED and not result.HasField("rate")
    assert result.partial_rate.value == steady_rate(result.windows)
    assert [node.verdict for node in run.verdicts] == ["inconclusive"]
    assert names_in(tmp_path) == ["out"]
    assert names_in(tmp_path / "out") == [".digest", "run.json", "windows.csv"]


@pytest.mark.parametrize("remote", [False, True])
def test_a_run_that_ignores_hang_ups_or_is_elsewhere_goes_on(tmp_path, remote):
    def check(*command):
        with on_terminal(tmp_path, *command, "--duration=0.5") as (client, hang_up):
            hang_up()
            assert client.wait(PATIENCE) == 0
        assert saved(tmp_path).state == State.STATE_SUCCEEDED

    if remote:
        with one_node() as stack:
            check(*TRAINRATE, "run", "torchless", "--target", stack.servers[COORDINATOR].address)
    else:
        check("sh", "-c", 'trap "" HUP; exec "$@"', "sh", *TRAINRATE, "run", TORCHLESS)


def test_a_run_has_its_folder_to_itself_and_leaves_its_windows_there_when_killed(tmp_path):
    out = tmp_path / "out"
    with on_terminal(tmp_path, *TRAINRATE, "run", TORCHLESS, "--duration=1h") as (client, _):
        second = trainrate("run", "--resume", out, TORCHLESS)
        assert second.returncode == 2 and f"Another run is saving in {out}" in second.stderr
        wait_until(lambda: saved(tmp_path).results[0].partial_rate.value)
        leader = psutil.Process(client.pid)
        for process in [leader, *leader.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    (result,) = saved(tmp_path).results
    assert result.state == State.STATE_RUNNING and not result.HasField("rate")
    assert result.partial_rate.value == steady_rate(result.windows)
    with RunFolder(out, replace=True, tensorboard=False).claimed():
        assert saved(tmp_path).results[0] == result


def test_runs_that_start_together_get_a_folder_each(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("time.strftime", lambda *_: "noon")
    first, second = (RunFolder(None, replace=False, tensorboard=False) for _ in range(2))
    with first.claimed(), second.claimed():
        second.save(Run())
    assert (first.path.name, names_in(tmp_path / "results")) == ("noon", ["noon-2"])


@pytest.mark.parametrize("resume", [False, True])
def test_of_two_runs_for_one_folder_the_later_is_refused(tmp_path, resume):
    if resume:
        RunFolder(tmp_path, replace=False, tensorboard=False).save(new_run([], []))
    first, second = (RunFolder(tmp_path, replace=resume, tensorboard=False) for _ in range(2))
    with first.claimed():
        with pytest.raises(UsageError, match="Another run is saving"), second.claimed():
            pass
        first.save(run := new_run([], []))
    with pytest.raises(UsageError, match="Another run has just saved"), second.claimed():
        pass
    assert read_run(tmp_path / "run.json") == run


def test_each_save_is_the_whole_document():
    encoder, run = RunEncoder(), new_run([Result(name='\n  "windows": ['), Result()], [])
    run.results[0].params.update({"windows": [], "results": []})
    for step in range(4):
        run.results[0].windows.add(items=step, seconds=0.5, metrics={"loss": 1 / (step + 1)})
        run.results[0].state = State.STATE_RUNNING if step < 3 else State.STATE_CANCELLED
        assert json.loads(b"".join(encoder.encode(run))) == json.loads(to_json(run))


def test_a_slow_reader_loses_no_window_even_when_they_are_merged():
    async def scenario():
        live, follower = LiveRun(new_run([Result()], [])), PartialResults()
        events, chance, windows = live.events(), random.Random(0), []
        await anext(events)
        for number in range(1, 500):
            windows.append(Window(items=number, seconds=1, steps=1))
            first = len(windows) - 1
            if len(windows) > 20:
                windows[:10] = [Window(steps=sum(w.steps for w in windows[:10]), seconds=1)]
                first = 0
            live.report(Progress(windows=windows[first:], first_window=first))
            if chance.random() < 0.1:
                follower.take((await anext(events)).progress)
                assert list(follower.snapshot(live.run).results[0].windows) == windows

    asyncio.run(scenario())


def test_thinned_progress_brings_every_window_of_a_job_that_merges_them(tmp_path, monkeypatch):
    async def scenario():
        request = workload_pb2.WorkloadServiceRunRequest(devices=["cpu"], options=ENDLESS)
        live = (await Jobs(planner_in(tmp_path)).accept(request)).live
        windows, merges = [], 0
        async for event in live.events(progress_interval=0.05):
            if event.HasField("progress"):
                merges += event.progress.first_window < len(windows)
                windows[event.progress.first_window :] = event.progress.windows
                assert windows == list(live.snapshot().results[0].windows)
                if merges == 3:
                    break
        await live.cancel()
        return windows

    monkeypatch.setattr("trainrate.timing.windows.MAX_WINDOWS", 16)
    windows = asyncio.run(scenario())
    assert len(windows) <= 16 < sum(window.steps for window in windows)


def test_a_worker_that_restarts_without_a_coordinator_keeps_what_it_measured():
    def on_disk():
        _, job = Journal(planner_in(stack.folder / "a", socket.gethostname())).load()[-1]
        return job.results[0]

    def collected(options, is_far_enough):
        """What the worker had saved when it was killed, and what the next coordinator has."""
        until_measured(start(coordinator, options))
        stack.stop(COORDINATOR, kill=True)
        wait_until(lambda: is_far_enough(on_disk()))
        stack.stop("a", kill=True)
        before = on_disk()
        stack.start("a")
        stack.start(COORDINATOR)
        (after,) = results_of(watch(coordinator))
        assert before.windows and after.windows == before.windows
        return after

    with one_node() as stack, stack.calling() as coordinator:
        finished = collected(SHORT | {"duration": 0.5}, lambda result: result.HasField("rate"))
        lost = collected(ENDLESS | {"warmup": 0}, lambda result: result.HasField("partial_rate"))
    assert finished.state == State.STATE_SUCCEEDED and not finished.HasField("partial_rate")
    assert lost.failure.cause == "lost" and not lost.HasField("rate")
    assert lost.partial_rate.value == steady_rate(lost.windows)


def test_a_job_whose_worker_is_lost_keeps_the_windows_that_the_coordinator_saw():
    with one_node() as stack, stack.calling() as coordinator:
        seen = until_measured(events := start(coordinator, ENDLESS | {"warmup": 0}))
        stack.stop("a", kill=True)
        shutil.rmtree(stack.folder / "a")
        stack.start("a")
        assert outcomes(events) == ["lost"]
        (result,) = coordinator.Status(pb.CoordinatorServiceStatusRequest()).run.results
    assert result.windows[: len(seen)] == seen
    assert result.partial_rate.value == steady_rate(result.windows)


def test_a_killed_coordinators_local_job_keeps_its_windows_and_blames_no_node(tmp_path):
    (tmp_path / "own").mkdir()
    shutil.copytree(TORCHLESS, tmp_path / "own/torchless")
    arguments = ("coordinator", tmp_path, f"--workload-dir={tmp_path}/own")
    with serve(*arguments, environment={"TMPDIR": str(tmp_path)}) as server:
        seen = until_measured(start(server.coordinator, ENDLESS | {"warmup": 0}))
        workers = psutil.Process(server.process.pid).children()
        server.process.kill()
        wait_until(lambda: not any(map(is_alive, workers)))
    with serve(*arguments) as server:
        (result,) = results_of(watch(server.coordinator))
    assert (result.failure.cause, result.failure.inconclusive) == ("lost", True)
    assert result.windows[: len(seen)] == seen


def test_a_worker_keeps_only_its_latest_jobs_and_names_a_damaged_one(tmp_path):
    planner = planner_in(tmp_path)
    runs = [new_run([Result(state=State.STATE_SUCCEEDED)], []) for _ in range(REMEMBERED_JOBS + 3)]

    async def save_all(journal):
        for number, run in enumerate(runs):
            await journal.save(f"{number}", run)

    asyncio.run(save_all(Journal(planner)))
    (folder,) = (tmp_path / "jobs").iterdir()
    damaged = folder / f"{runs[-1].run_id}.gz"
    damaged.write_bytes(damaged.read_bytes().replace(runs[-1].run_id.encode(), b"x" * 24))
    with serve(TORCHLESS, tmp_path, "--node=a") as server:
        assert next(server.job(request_id="7", devices=["cpu"])).run_id == runs[7].run_id
        assert outcomes(server.job(devices=["cpu"], options=SHORT)) == ["succeeded"]
    assert f"{damaged} cannot be read" in server.log.read_text()
    assert [(folder / f"{run.run_id}.gz").exists() for run in runs[:3]] == [False, False, True]
