"""How long `trainrate report` takes on the published L40S run, start-up included.

Usage: TRAINRATE_SAMPLES=FOLDER python -m benchmarks.report_time

The floor, from the same run, only unpacks the archive in memory and parses each line.
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

TARGET_SECONDS = 1.5
FLOOR = """
import json, sys, tarfile
with tarfile.open(sys.argv[1]) as archive:
    for entry in archive:
        if entry.isfile():
            [json.loads(line) for line in archive.extractfile(entry)]
"""


def timed(*arguments: str) -> tuple[float, str]:
    began = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert not done.stderr, done.stderr
    return time.perf_counter() - began, done.stdout


def main() -> int:
    if not (samples := os.environ.get("TRAINRATE_SAMPLES")):
        sys.exit("Set TRAINRATE_SAMPLES to the folder that holds peer-results/.")
    archive = str(Path(samples, "peer-results/milabench-2025/4xL40S.tar.gz"))
    reports, floors = [], []
    for _ in range(7):
        seconds, table = timed("-m", "trainrate_services.cli", "report", archive)
        assert "33 of 142 jobs failed" in table, table
        reports.append(seconds)
        floors.append(timed("-c", FLOOR, archive)[0])
    report, floor = statistics.median(reports), statistics.median(floors)
    print(
        f"trainrate report {report:.2f} s  target {TARGET_SECONDS:g} s  "
        f"{report / floor:.1f} × parsing its lines ({floor:.2f} s)"
        f"{'' if report < TARGET_SECONDS else '  MISSED'}"
    )
    return int(report >= TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
