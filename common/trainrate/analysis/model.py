"""The one model of significance: log rate = workload + device + Student-t noise.

A table has a row for each device or node and a column for each workload, with NaN where nothing
was measured. It holds logarithms of rates or of ratios, so -0.03 is about 3% slower.
"""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainrate.analysis.policy import POLICY
from trainrate.timing.student import NORMAL_95, student

Table = NDArray[np.float64]
Flags = NDArray[np.bool_]

_QN_TO_STD, _QN_NEIGHBOURS = 2.219, 7
_REWEIGHTINGS = 5


def as_log(loss: float) -> float:
    return -math.log1p(-loss) if loss < 1 else math.inf


def as_loss(lag: float) -> float:
    return -math.expm1(-lag)


def critical(tests: float, df: Any = None) -> Any:
    """The one-sided critical value for one of so many tests: Student's t, or else normal."""
    z = -NormalDist().inv_cdf(POLICY.false_alarms / tests)
    return z if df is None else student(z, df)


def upper_median(table: Table) -> Table:
    """Of each column, without NaN. Faults only slow, so of two values the higher is the sound."""
    middle = np.isfinite(table).sum(0, keepdims=True) // 2
    return np.take_along_axis(np.sort(table, 0), middle, 0).squeeze(0)


def noise_of(values: Table, errors: Table) -> Table:
    """The standard deviation of each value of one workload, whose jobs state these errors."""
    known = np.isfinite(values)
    if known.sum() < POLICY.fewest_for_scatter:
        return np.maximum(errors, POLICY.least_noise)
    # Rousseeuw and Croux's Qn, on neighbours only. It holds up when half the devices are slow.
    own = values[known]
    shifts = range(1, min(len(own), _QN_NEIGHBOURS + 1))
    scatter = _QN_TO_STD * np.quantile(np.abs([own - np.roll(own, n) for n in shifts]), 0.25)
    scatter *= len(own) / (len(own) + 1)  # its bias in small samples
    recurring = np.minimum(errors, np.median(errors[known])) * (1 - POLICY.stated_noise)
    noise: Table = np.maximum(errors - recurring, max(scatter, POLICY.least_noise))
    return noise


class Effect(NamedTuple):
    log: float
    #: The standard error, and its degrees of freedom.
    error: float
    df: float


def paired_effects(logs: list[Table], errors: list[Table]) -> list[Effect]:
    """Each workload's effect, from its pairs' log ratios and the errors that their jobs state."""
    scatters = [float(own.std(ddof=1)) if len(own) > 1 else 0 for own in logs]
    usual = float(np.median(scatters)) if len(logs) >= POLICY.fewest_workloads else 0
    effects = []
    for own, stated, scatter in zip(logs, errors, scatters, strict=True):
        prior = max(usual, POLICY.least_noise)
        if len(own) < POLICY.fewest_for_scatter:
            prior = max(prior, float(np.median(stated)) * POLICY.stated_noise)
        noise = max(prior, scatter)
        # The prior counts only as far as the pairs agree with it. A shared machine is far noisier.
        df = len(own) - 1 + POLICY.prior_weight * (prior / noise) ** 2
        effects.append(Effect(float(own.mean()), noise / math.sqrt(len(own)), df))
    return effects


class Standing(NamedTuple):
    """How one row compares with its peers. Lists of integers name columns."""

    #: A key of the table in `rank`, or `sound`.
    state: str
    #: Over all columns, and in each. Positive is slower.
    lag: float
    lags: list[float]
    #: Those in which it has a peer, and those that show its state.
    compared: list[int]
    shown: list[int]
    #: Those beyond their own limit: all, the significant ones, and ones that are nearly so.
    far: list[int]
    failed: list[int]
    suspect: list[int]
    #: Those that are low but within their limit, and those too noisy to count.
    low: list[int]
    noisy: list[int]


def rank(
    groups: list[Table], errors: Table, limit: float, limits: Table, counted: Flags, *, alike: bool
) -> list[Standing]:
    """Each group holds the rows of peers, and `errors` the rows of all groups.

    A row is slow beyond `limit` over the `counted` columns, and fails a column beyond its entry in
    `limits`. Rows that are `alike` differ by noise alone, and others as much as their peers do.
    """
    gaps = np.concatenate(
        [np.where(np.isfinite(g).sum(0) > 1, upper_median(g) - g, np.nan) for g in groups]
    )
    known = np.isfinite(gaps)
    compared = known.sum(1)
    few = compared < POLICY.fewest_workloads
    residuals = gaps + np.where(few, 0, upper_median(-gaps.T))[:, None]
    noise = np.transpose(list(map(noise_of, residuals.T, errors.T)))
    noise = np.fmax(noise, upper_median(np.where(known, noise, np.nan).reshape(-1, 1)))
    counted = counted | ((known & counted).sum(1, keepdims=True) < POLICY.fewest_workloads)
    effects, error = _locate(np.where(counted, gaps, np.nan), noise)

    tests, pairs = np.minimum([len(gaps), len(gaps) ** 2 / 2], POLICY.largest_family)
    parts = np.split(effects, np.cumsum([len(group) for group in groups])[:-1])
    widest = limit if alike else max(limit, as_log(POLICY.widest_lag))
    lag, allowed, outpaced = _search(parts, np.array([tests, pairs]), limit, widest)
    significant = gaps > critical(max(known.sum(), 1), POLICY.tail_weight + known.sum(0)) * noise
    far, wide = gaps > limits, POLICY.ruled_out * as_log(POLICY.loss)
    behind = gaps > np.maximum(lag, limit)[:, None] / 2
    # One workload alone may be a quirk of that device, unless the rows are alike.
    shared = (behind.sum(1) > 1) | (alike & (compared == 1) & (behind & significant).any(1))
    throughout = (lag > np.maximum(allowed, critical(tests) * error)) & shared
    # A slow device does not slow host-bound workloads, so its k worst may add up to the limit.
    beyond = np.where(significant, gaps - effects[:, None], 0)
    worst = (-np.sort(-beyond, 1) * np.arange(1, gaps.shape[1] + 1))[:, 1:].max(1, initial=0)
    in_part = ~throughout & (worst > limit * compared)
    shown = np.select([throughout[:, None], in_part[:, None]], [behind, beyond > limit], known)
    states = {
        "slow": throughout | in_part,
        "apart": (lag > allowed) & ~(far & significant).any(1),
        "few": few,
        "uncertain": ~(NORMAL_95 * error <= max(limit, as_log(POLICY.loss))),  # or NaN
        "outpaced": outpaced > 0,
        "borderline": lag > allowed - error,
        "behind": lag > limit,
    }
    state = np.select(list(states.values()), list(states), "sound")
    lag = np.where(in_part, upper_median(np.where(shown, gaps, np.nan).T), lag)
    suspect = ~significant & (
        gaps > np.maximum(as_log(POLICY.workload_lag), critical(tests) * noise)
    )
    noisy = known & ((NORMAL_95 * noise > wide) | (far & ~significant))
    flags = known, shown, far, far & significant, suspect, significant & ~far & (gaps > wide), noisy
    columns = ([np.flatnonzero(row).tolist() for row in table] for table in flags)
    return list(map(Standing, state.tolist(), lag.tolist(), gaps.tolist(), *columns))


def _locate(gaps: Table, noise: Table) -> tuple[Table, Table]:
    """Each row's effect and its standard error, by iteratively reweighted least squares."""
    effects, df = -upper_median(-gaps.T), POLICY.tail_weight
    for _ in range(_REWEIGHTINGS):
        weights = np.nan_to_num(1 / (df * noise**2 + (gaps - effects[:, None]) ** 2))
        total = np.where(weights.any(1), weights.sum(1), np.nan)
        effects = np.nansum(weights * gaps, 1) / total
    return effects, 1 / np.sqrt((df + 1) * total)


def _search(groups: list[Table], tests: Table, least: float, widest: float) -> Table:
    """Forward search: from a group's faster half, add each row that a t test lets in.

    Returns each row's lag behind those, the lag that they allow, and whether a minority is far
    ahead of it. In the second pass, the sound rows of the other groups add to the prior.
    """
    prior = POLICY.prior_weight * np.array([POLICY.chip_spread**2, 1])
    learnt = np.zeros((len(groups), 2))
    for _ in range(2):
        rows = []
        for n, (squares, df) in enumerate(prior + learnt.sum(0) - learnt):
            ranked = np.sort(groups[n])[: max(1, np.isfinite(groups[n]).sum())]
            sizes = np.arange(1, len(ranked) + 1)
            means, shares = ranked.cumsum() / sizes, sizes / len(ranked)
            sums = np.fmax((ranked**2).cumsum() - sizes * means**2, 0)
            spreads = np.sqrt((squares + sums) / (df + sizes - 1) * (1 + 1 / sizes))
            one, several = (critical(count, df + sizes - 1) for count in tests)
            allowed = np.clip(
                np.where(sizes < sizes[-1] - 1, several, one) * spreads, least, widest
            )
            apart = np.append(ranked[1:] - means[:-1] > allowed[:-1], True)
            last, lead = ((apart & (shares >= s)).argmax() for s in (0.5, POLICY.fast_minority))
            learnt[n] = sums[last], last
            outpaced = (lead < last) & (groups[n] > ranked[lead])
            rows.append(np.broadcast_arrays(groups[n] - means[last], allowed[last], outpaced))
    return np.concatenate(rows, 1)
