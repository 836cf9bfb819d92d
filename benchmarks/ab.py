"""How often `ab` is wrong, and how many pairs it takes, at its default limit.

Usage: TRAINRATE_SAMPLES=DIR python -m benchmarks.ab [--trials N] [--seed N]

Each trial draws its workloads from the real traces, and hands `compare_pairs` one more pair until
it has decided, as the command does. "Found" is the verdict `fail`. A job's rate has the noise of
its steps, resampled as in `real_noise`, and that of the job as a whole:

- `other days`: how an A100's job differed from those of other days. The targets are held to this.
- `same day`: how the jobs of the only two runs of one day differed.
- `shared`: `other days` and 3% more, which the job's own interval does not show.

What a whole run or a device adds is left out, since both sides share it.
"""

import argparse
import math
import statistics
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.real_noise import Noise, measure, read_traces
from trainrate.analysis.comparison import Rules
from trainrate.analysis.pairs import PairedComparison, compare_pairs
from trainrate.analysis.policy import POLICY
from trainrate.results.grouping import grouped
from trainrate.v1.result_pb2 import Result

LOSS, SUITE = 0.01, 8
OTHER_DAYS, SAME_DAY, SHARED = "other days", "same day", "shared"


class Figures(NamedTuple):
    passed: float
    failed: float
    pairs: float


def job_effects(noise: Noise) -> dict[str, Callable[[], float]]:
    # The last letter counts the runs of a day.
    days = grouped(read_traces("A100"), lambda t: (t["run"][:-1], t["workload"])).values()
    logs = [[math.log(measure(t["rates"]).rate.value) for t in day] for day in days if day[1:]]
    gaps = np.array([second - first for first, second in logs])
    halves, draw = (gaps - np.median(gaps)) / math.sqrt(2), noise.generator
    return {
        OTHER_DAYS: noise.job_effect,
        SAME_DAY: lambda: float(draw.choice([*halves, *-halves])),
        SHARED: lambda: draw.normal(noise.job_effect(), 0.03),
    }


def decide(take_pair: Callable[[int], Iterable[list[Result]]]) -> PairedComparison:
    """`take_pair` gives the base's and the new side's results of a pair."""
    sides: tuple[list[Result], list[Result]] = [], []
    for pair in range(int(POLICY.most_pairs)):
        for results, more in zip(sides, take_pair(pair), strict=True):
            results.extend(more)
        found = compare_pairs(*sides, Rules(POLICY.paired_loss))
        if not found.is_open:
            break
    return found


def trial(noise: Noise, job: Callable[[], float], workloads: int, loss: float) -> PairedComparison:
    names = noise.workloads(workloads)

    def take_pair(pair: int) -> Iterator[list[Result]]:
        for log in (0, math.log(1 - loss)):
            results = [noise.repeat(name, log + job()) for name in names]
            for result in results:
                result.repeat = pair
            yield results

    return decide(take_pair)


def figures(
    noise: Noise, job: Callable[[], float], workloads: int, loss: float, trials: int
) -> Figures:
    found = [trial(noise, job, workloads, loss) for _ in range(trials)]
    counts = Counter(each.comparison.outcome for each in found)
    pairs = statistics.fmean(each.pairs for each in found)
    return Figures(counts["pass"] / trials, counts["fail"] / trials, pairs)


def missed(unchanged: Figures, slowed: Figures) -> list[str]:
    targets = {
        "95% found": slowed.failed >= 0.95,
        "at most 3% of the unchanged failed": unchanged.failed <= 0.03,
        "at most 3.5 pairs": max(unchanged.pairs, slowed.pairs) <= 3.5,
    }
    return [name for name, is_met in targets.items() if not is_met]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    noise = Noise(np.random.default_rng(arguments.seed))
    rows = [(count, OTHER_DAYS, loss) for count in (SUITE, 4) for loss in (0, LOSS)]
    rows += [(1, kind, loss) for kind in (OTHER_DAYS, SAME_DAY) for loss in (0, LOSS, 0.02)]
    rows += [(count, SHARED, loss) for count in (4, 1) for loss in (0, LOSS, 0.15)]
    print("workloads  job's noise  loss    pass    fail  inconclusive  pairs")
    jobs, found = job_effects(noise), {}
    for count, kind, loss in rows:
        found[count, kind, loss] = own = figures(noise, jobs[kind], count, loss, arguments.trials)
        print(
            f"{count:9} {kind:>12} {loss:5.0%} {own.passed:7.1%} {own.failed:7.1%} "
            f"{abs(1 - own.passed - own.failed):13.1%} {own.pairs:6.2f}"
        )
    misses = {
        count: missed(*(found[count, OTHER_DAYS, x] for x in (0, LOSS))) for count in (SUITE, 4, 1)
    }
    for count, own_misses in misses.items():
        print(f"With {count}: {'misses ' + '; '.join(own_misses) if own_misses else 'all met'}.")
    sys.exit(bool(misses[SUITE]))


if __name__ == "__main__":
    main()
