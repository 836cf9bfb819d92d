"""The rate that `trainrate measure` reports, against each script's own log of the same steps.

python -m benchmarks.measure_accuracy [STYLE...]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from trainrate.results.runs import read_run
from trainrate.v1.result_pb2 import Result

SCRIPTS = str(Path(__file__).with_name("training_scripts.py"))
_TORCHRUN = (sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2")
#: What comes before the script, by style.
LAUNCHERS = {
    **dict.fromkeys(("plain", "accumulation", "two_optimizers"), (sys.executable,)),
    **dict.fromkeys(("compiled", "trainer", "lightning"), (sys.executable,)),
    "accelerate": (sys.executable, "-m", "accelerate.commands.launch", "--cpu"),
    "torchrun": _TORCHRUN,
    "no_loader": (sys.executable,),
}


class Trial(NamedTuple):
    result: Result
    output: str
    #: From the script's log: the samples and the seconds of the steps that were measured.
    samples: int
    seconds: float
    #: How many steps each rank finished.
    steps: list[int]

    @property
    def error(self) -> float:
        return self.result.rate.value / (self.samples / self.seconds) - 1


def trial(style: str, folder: Path, *options: str) -> Trial:
    given = ["--items-per-step", "32"] if style == "no_loader" else []
    measure = ["-m", "trainrate_services.cli", "measure", "--out", str(folder / "run"), *given]
    script = [*LAUNCHERS[style], SCRIPTS, style, str(folder)]
    ended = subprocess.run(
        [sys.executable, *measure, *options, "--", *script],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if ended.returncode:
        raise RuntimeError(ended.stdout)
    (result,) = read_run(folder / "run" / "run.json").results
    logs = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]
    samples, seconds, first = 0, 0.0, 0
    for window in result.windows:
        last = first + window.steps
        if not window.warmup:
            samples += sum(count for log in logs for _, count in log[first:last])
            seconds += logs[0][last - 1][0] - logs[0][first - 1][0]
        first = last
    return Trial(result, ended.stdout, samples, seconds, [len(log) for log in logs])


def main() -> int:
    errors = []
    print(f"{'style':16}{'reported':>10}{'true':>10}{'error':>9}{'samples':>9}{'true':>9}")
    for style in sys.argv[1:] or LAUNCHERS:
        with tempfile.TemporaryDirectory() as folder:
            found = trial(style, Path(folder), "--max-duration", "12")
        counted = sum(window.items for window in found.result.windows if not window.warmup)
        rates = f"{found.result.rate.value:10,.1f}{found.samples / found.seconds:10,.1f}"
        print(f"{style:16}{rates}{found.error:+9.3%}{counted:9,.0f}{found.samples:9,}", flush=True)
        errors.append(abs(found.error))
    return int(max(errors) >= 0.01)


if __name__ == "__main__":
    sys.exit(main())
