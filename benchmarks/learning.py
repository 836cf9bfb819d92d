"""Shows that the workloads learn, through the command line and on real data.

Usage: TRAINRATE_SAMPLES=DIR python -m benchmarks.learning [WORKLOAD...]

DIR/data holds `ml-latest-small`, `wikitext-2`, `names`, `fsdd`, `omniglot` and `ud-english-ewt`.
Fashion-MNIST is Debian's dataset-fashion-mnist.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.servers import TRAINRATE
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
    (
        "names",
        "text_classifier --preset standard --lr 0.005 --max-count 180000 --data {samples}/names",
        "accuracy",
        "majority_accuracy",
    ),
    (
        "digits",
        "audio_classifier --model cnn --label digit --max-count 9600 --data {samples}/fsdd",
        "accuracy",
        0.1,  # each digit is a tenth of the held-out takes
    ),
    (
        "Omniglot",
        "protonet --hidden-size 32 --shots 5 --lr 0.002 --test-ways 4 --test-episodes 200"
        " --max-count 300 --data {samples}/omniglot",
        "accuracy",
        "chance_accuracy",
    ),
    (
        "tags",
        "tagger --embedding-size 64 --hidden-size 64 --dropout 0.4 --lr 0.01 --max-length 64"
        " --vocabulary-size 20000 --max-count 150000 --data {samples}/ud-english-ewt",
        "accuracy",
        "majority_accuracy",
    ),
]
#: "Well above": what these must add to the accuracy of always naming the commonest class.
MARGINS = dict.fromkeys(("names", "digits", "Omniglot", "tags"), 0.25)


def quality_of(arguments: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as out:
        command = [*TRAINRATE, "run", *arguments]
        command += ["--device=cpu", "--evaluate", "--json", f"--out={out}"]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{shlex.join(command)} failed:\n{done.stderr}")
    quality: dict[str, float] = json.loads(done.stdout)["results"][0]["quality"]
    return quality


def main() -> int:
    known = sorted({line.split()[0] for _, line, _, _ in CASES})
    chosen = set(sys.argv[1:] or known)
    if "TRAINRATE_SAMPLES" not in os.environ or not chosen <= set(known):
        sys.exit(f"{__doc__}\nThe workloads are {', '.join(known)}.")
    samples = Path(os.environ["TRAINRATE_SAMPLES"], "data")
    missed = False
    for title, line, figure, rival in CASES:
        if line.split()[0] not in chosen:
            continue
        quality = quality_of(
            [w.format(fashion=FASHION_MNIST, samples=samples) for w in line.split()]
        )
        value, bar = quality[figure], quality[rival] if isinstance(rival, str) else rival
        reached = value < bar if figure == "perplexity" else value > bar + MARGINS.get(title, 0)
        missed |= not reached
        verdict = "" if reached else "  MISSED"
        print(f"{title:<10} {figure:<12}{value:>8.3f} against {bar:.3f}{verdict}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
