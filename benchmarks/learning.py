"""Shows that the workloads learn, through the command line and on real data.

Usage: TRAINRATE_SAMPLES=DIR python -m benchmarks.learning

DIR/data holds `ml-latest-small` and `wikitext-2`. Fashion-MNIST is Debian's dataset-fashion-mnist.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.tutorials.vae import FASHION_MNIST

# A title; the arguments; the quality figure; and what it must beat, a number or another figure.
CASES: list[tuple[str, str, str, float | str]] = [
    (
        "LeNet",
        "convnet --preset standard --model lenet --lr 0.02 --max-count 180000 --data {fashion}",
        "accuracy",
        0.85,
    ),
    (
        "ncf",
        "ncf --max-count 1500000 --data {samples}/ml-latest-small",
        "hit_rate",
        "popularity_hit_rate",
    ),
    (
        "word_lm",
        "word_lm --vocabulary-size 33278 --layers 1 --tied --max-count 217600"
        " --data {samples}/wikitext-2",
        "perplexity",
        "unigram_perplexity",
    ),
    (
        "REINFORCE",
        "reinforce --lr-schedule polynomial --lr-decay-steps 80 --max-count 40000",
        "mean_return",
        150,
    ),
    ("A2C", "atari --algorithm a2c --rollout-steps 32 --max-count 76800", "mean_return", 150),
    ("PPO", "atari --algorithm ppo --rollout-steps 128 --max-count 40960", "mean_return", 150),
    ("ACKTR", "atari --algorithm acktr --max-count 51200", "mean_return", 150),
]


def quality_of(arguments: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "trainrate_services.cli", "run", *arguments]
        command += ["--device=cpu", "--evaluate", "--json", f"--out={out}"]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{shlex.join(command)} failed:\n{done.stderr}")
    quality: dict[str, float] = json.loads(done.stdout)["results"][0]["quality"]
    return quality


def main() -> int:
    if "TRAINRATE_SAMPLES" not in os.environ:
        sys.exit(__doc__)
    samples = Path(os.environ["TRAINRATE_SAMPLES"], "data")
    missed = False
    for title, line, figure, rival in CASES:
        quality = quality_of(
            [w.format(fashion=FASHION_MNIST, samples=samples) for w in line.split()]
        )
        value, bar = quality[figure], quality[rival] if isinstance(rival, str) else rival
        reached = value < bar if figure == "perplexity" else value > bar
        missed |= not reached
        verdict = "" if reached else "  MISSED"
        print(f"{title:<10} {figure:<12}{value:>8.3f} against {bar:.3f}{verdict}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
