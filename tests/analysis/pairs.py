"""Made-up sides of an interleaved comparison."""

from benchmarks.ab import decide
from tests.analysis.fleets import measured, scale
from trainrate.analysis.comparison import Rules
from trainrate.analysis.pairs import compare_pairs
from trainrate.analysis.policy import POLICY


def side(**losses):
    """Each workload's loss in each pair."""
    results = []
    for name, own in losses.items():
        for pair, loss in enumerate(own):
            results.append(result := measured(name, "a", [0]))
            result.repeat = pair
            scale(result, 1 - loss)
    return results


def sides(**losses):
    return side(**{name: [0] * len(own) for name, own in losses.items()}), side(**losses)


def judged(base, new, limit=None, **rules):
    return compare_pairs(base, new, Rules(POLICY.paired_loss if limit is None else limit, **rules))


def outcome(limit=None, **losses):
    return judged(*sides(**losses), limit).comparison.outcome


def _gives_up_within(pairs):
    def one_more(pair):
        return [[s[-1]] for s in sides(gpt=[0.1 * (-1) ** pair] * (pair + 1))]

    return decide(one_more).pairs <= pairs


#: As in test_limits.py.
PAIRED_CHECKS = {
    "paired_loss": (lambda x: outcome(gpt=[x] * 8, vae=[x] * 8) == "fail", 0.0045, 0.0055),
    "pairs_to_pass": (lambda x: outcome(gpt=[-0.1] * x) == "pass", 1, 2),
    "pairs_to_fail": (lambda x: outcome(gpt=[0.1] * x) == "fail", 2, 3),
    "most_pairs": (_gives_up_within, 7, 8),
}
