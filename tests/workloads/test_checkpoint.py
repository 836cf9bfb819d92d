import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from benchmarks.servers import TRAINRATE
from tests.processes import wait_until
from tests.support import train_steps
from trainrate.errors import JobError, Unsupported, WrongResult
from trainrate.files import roots
from trainrate.rpc.scratch import linked_folder, scratch_folder
from trainrate.spec.spec import Launch
from trainrate.v1.result_pb2 import Device
from trainrate_services.workloads._shared.file_systems import IN_MEMORY, file_system
from trainrate_services.workloads.checkpoint import folder as folders
from trainrate_services.workloads.checkpoint import train as checkpoint
from trainrate_services.workloads.checkpoint.checkpoints import Checkpoints
from trainrate_services.workloads.checkpoint.spec import SPEC, Params

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

SHORT = {"mebibytes": 1}
STEPS_TO_LEARN = 3
MIB = 2**20
EMPTY_CACHE = checkpoint.empty_cache


def device_waits(_):
    """A step is timed in phases and verified on the host, and takes a second."""
    return 4


def after_saving(monkeypatch, action):
    def empty_cache(files, warn):
        action(sorted(files))
        EMPTY_CACHE(files, warn)

    monkeypatch.setattr(checkpoint, "empty_cache", empty_cache)


def observe_files(monkeypatch):
    """The size of each file of data, by its path, for each step."""
    steps = []
    after_saving(monkeypatch, lambda files: steps.append({f: f.stat().st_size for f in files[1:]}))
    return steps


def observe_items(monkeypatch):
    steps = observe_files(monkeypatch)
    return lambda: 2 * sum(sum(sizes.values()) for sizes in steps)


def flip(file, offset):
    with file.open("r+b") as stream:
        (byte,) = os.pread(stream.fileno(), 1, offset)
        os.pwrite(stream.fileno(), bytes([byte ^ 0xFF]), offset)
        os.fsync(stream.fileno())


@pytest.fixture
def folder(tmp_path):
    """It must be as it was afterwards, however the job ended."""
    own = {".metadata": "mine", "0.distcp": "also mine"}
    (folder := tmp_path / "my checkpoints").mkdir()
    for name, text in own.items():
        (folder / name).write_text(text)
    yield folder
    assert {file.name: file.read_text() for file in folder.iterdir()} == own


def run(folder, steps=1, **params):
    return train_steps("checkpoint", steps, folder=str(folder), **SHORT | params).result


def test_effect_of_folder(folder, monkeypatch):
    steps = observe_files(monkeypatch)
    run(folder)
    assert [file.parents[1] for file in steps[0]] == [folder]


def test_effect_of_mebibytes(folder, monkeypatch):
    steps = observe_files(monkeypatch)
    result = run(folder, 4, mebibytes=3)
    assert [sum(sizes.values()) for sizes in steps] == [3 * MIB] * 4
    for phase in ("save", "load"):
        seconds = [window.metrics[f"{phase}_seconds"] for window in result.windows[2:]]
        assert result.metrics[f"{phase}_bytes_per_second"] == pytest.approx(6 * MIB / sum(seconds))


@pytest.mark.parametrize(("threads", "sizes"), [(1, [17]), (2, [1, 16])])
def test_effect_of_threads(threads, sizes, folder, monkeypatch):
    steps = observe_files(monkeypatch)
    run(folder, mebibytes=17, threads=threads)
    assert sorted(size / MIB for size in steps[0].values()) == sizes


@pytest.mark.parametrize(("serialization", "is_zip"), [("raw", False), ("torch_save", True)])
def test_effect_of_serialization(serialization, is_zip, folder, monkeypatch):
    """Either way every file has been flushed."""
    flushed, saved, fsync = set(), {}, os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: flushed.add(os.fstat(fd).st_ino) or fsync(fd))
    after_saving(
        monkeypatch, lambda files: saved.update({f.stat().st_ino: f.read_bytes() for f in files})
    )
    run(folder, serialization=serialization)
    assert flushed == set(saved)
    assert any(content.startswith(b"PK\3\4") for content in saved.values()) == is_zip


@pytest.mark.parametrize(
    ("serialization", "damage", "words"),
    [
        ("raw", lambda files: flip(files[1], 0), "differs in 1 of 256 blocks"),
        ("raw", lambda files: flip(files[1], MIB - 1), "differs in 1 of 256 blocks"),
        ("raw", lambda files: flip(files[0], 99), "the metadata has changed"),
        ("raw", lambda files: os.truncate(files[1], 5), "shorter than it was written"),
        ("torch_save", lambda files: flip(files[1], MIB // 2), "did not load"),
        ("torch_save", lambda files: flip(files[1], 0), "did not load"),
    ],
)
def test_a_flipped_byte_on_the_disk_fails_it(serialization, damage, words, folder, monkeypatch):
    after_saving(monkeypatch, damage)
    with pytest.raises(WrongResult, match=words):
        run(folder, serialization=serialization)


def test_a_load_that_does_nothing_fails_it(folder, monkeypatch):
    monkeypatch.setattr(Checkpoints, "load", lambda *_: None)
    with pytest.raises(WrongResult, match="256 of 256 blocks"):
        run(folder)


def test_it_loads_from_the_disk_and_notices_if_not(folder, monkeypatch):
    if file_system(folder) not in ("ext4", "xfs", "btrfs"):
        pytest.skip("needs a local disk")
    before = psutil.Process().io_counters().read_bytes
    assert "page cache" not in str(run(folder, mebibytes=8).warnings)
    assert psutil.Process().io_counters().read_bytes - before >= 8 * MIB
    monkeypatch.setattr(checkpoint, "evict", lambda file: None)
    assert "The page cache kept" in str(run(folder).warnings)


def test_a_folder_in_memory_or_on_an_overlay_brings_a_warning(monkeypatch):
    assert file_system(Path("/dev/shm")) in IN_MEMORY
    monkeypatch.setattr(folders, "file_system", lambda _: "tmpfs")
    assert "not the rates of a disk" in str(train_steps("checkpoint", 1, **SHORT).result.warnings)
    monkeypatch.setattr(folders, "file_system", lambda _: "overlay")
    assert "overlay" in folders.doubt_about(Path())


def test_space_is_checked_at_planning_for_all_ranks_and_again_in_the_job(folder):
    def plan(devices, on_node=True, folder=folder):
        launch = Launch(
            node="a", devices=[Device()] * devices, world_size=1, training=None, on_node=on_node
        )
        SPEC.check(Params(folder=folder, mebibytes=half), launch)

    half = shutil.disk_usage(folder).free // MIB // 2
    plan(1), plan(4, on_node=False)
    with pytest.raises(ValueError, match=r"^a: The checkpoint takes .* MiB free"):
        plan(4)
    with pytest.raises(ValueError, match="is not a folder"):
        plan(1, folder=folder / "0.distcp")
    with pytest.raises(JobError, match="MiB free") as raised:
        run(folder, mebibytes=4 * half)
    assert raised.value.cause == "write_failed"


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("serialization", ["raw", "torch_save"])
def test_a_disk_that_fills_up_is_no_wrong_result(serialization, folder, monkeypatch):
    def fsync(descriptor):
        if os.fstat(descriptor).st_size >= MIB:
            raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(JobError, match="could not be saved") as raised:
        run(folder, serialization=serialization)
    assert raised.value.cause == "write_failed"


def test_a_server_writes_in_its_data_root_only_with_consent(tmp_path, monkeypatch):
    data, own = tmp_path / "data", tmp_path / "files"
    data.mkdir(), own.mkdir()
    monkeypatch.setattr(roots, "_roots", [])
    roots.confine_reading([data, own])
    run(own)
    with pytest.raises(Unsupported, match=r"touch .*data/\.trainrate-writable"):
        run(data)
    (data / roots.WRITABLE).touch()
    run(data)


def test_the_scratch_folder_takes_linked_folders_with_it_and_no_others(folder, monkeypatch):
    scratch = scratch_folder()
    monkeypatch.setattr("tempfile.tempdir", scratch.name)
    with linked_folder(folder) as linked:
        (linked / "file").touch()
        Path(scratch.name, "trainrate-scratch-0.link").symlink_to(folder)
        scratch.cleanup()
        assert not linked.exists()


@pytest.mark.e2e
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["cancel", "killed worker"])
def test_it_cleans_up_after_a_cancel_and_a_kill(stop, folder, tmp_path):
    arguments = [f"--folder={folder}", "--mebibytes=1", "--duration=600", f"--out={tmp_path}/out"]
    with subprocess.Popen([*TRAINRATE, "run", "checkpoint", *arguments]) as command:
        wait_until(lambda: list(folder.glob("trainrate-*")))
        client = psutil.Process(command.pid)
        workers = [p for p in client.children() if "trainrate_services.worker" in p.cmdline()]
        (workers[0] if stop == signal.SIGKILL else client).send_signal(stop)
    wait_until(lambda: not list(folder.glob("trainrate-*")))
