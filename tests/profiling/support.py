from pathlib import Path

from trainrate.profiling import TRACE_FILE
from trainrate.profiling.recorder import Recorder
from trainrate.profiling.summary import add_profile
from trainrate.v1.result_pb2 import Result


def profile_of(step, folder, step_seconds=0.2, **options):
    """Records `step`. A long `step_seconds` makes for few steps."""
    step()
    path, result = folder / TRACE_FILE, Result()
    recorder = Recorder(str(path), step_seconds, harness=[__file__], **options)
    while True:
        step()
        if recorder.step():
            break
    add_profile(result, path, recorder.failure)
    assert not result.warnings
    return result.profile


def synced_code(profile):
    return {sync.source.code for sync in profile.host_syncs}


def line_of(file, text):
    lines = Path(file).read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if text in line)
    return number
