"""Every limit that a verdict or an alert rests on, with its reason.

`make generate` writes the table in docs/verdicts.md and the Prometheus alerts from this.
"""

from dataclasses import dataclass, field


def _limit(value: float, unit: str, meaning: str, reason: str) -> float:
    return field(default=value, metadata={"unit": unit, "meaning": meaning, "reason": reason})


@dataclass
class Policy:
    loss: float = _limit(
        0.03,
        "%",
        "The loss against a baseline that fails, unless `--fail-below` gives another",
        "1.5% of the pairs of unchanged A100 jobs differ by more",
    )
    paired_loss: float = _limit(
        0.005,
        "%",
        "The loss that fails in `ab`, unless `--fail-below` gives another",
        "A pass then rules out a loss of 1%",
    )
    pairs_to_pass: float = _limit(
        2, "", "The fewest pairs from which `ab` passes", "One shows neither scatter nor order"
    )
    pairs_to_fail: float = _limit(
        3, "", "The fewest pairs from which it fails", "Two may agree by chance"
    )
    most_pairs: float = _limit(
        8,
        "",
        "The pairs after which it gives up, unless `--max-pairs` gives another number",
        "A quiet GPU needs fewer, and halving the interval again takes 32",
    )
    lag: float = _limit(
        0.02,
        "%",
        "The least lag behind its peers, over all workloads, that makes a device or a node slow",
        "Healthy GPUs of one node span 1 to 2.5%, and one that is 3% slow must be found",
    )
    widest_lag: float = _limit(
        0.08,
        "%",
        "The lag that neither uneven peers nor a device's own history excuse",
        "Four standard deviations of chips that differ by 2%",
    )
    workload_lag: float = _limit(
        0.2,
        "%",
        "The lag that fails on a single training workload",
        "Four healthy A100s were 13 to 15% low on one",
    )
    probe_lag: float = _limit(
        0.1,
        "%",
        "The same on a probe, or against the device's own history",
        "A healthy GPU has measured 6% below itself",
    )
    pcie_lag: float = _limit(
        0.35,
        "%",
        "The lag that fails a pair of GPUs on PCIe; on NVLink the limit is that of a probe",
        "A lost generation or half the lanes cost 50%, and healthy paths of one kind differ",
    )
    fall: float = _limit(
        0.1,
        "%",
        "The lasting fall within a job that keeps a node from passing",
        "Healthy GPUs lose 2 to 5% as they warm up",
    )
    burn_in_fall: float = _limit(
        0.07,
        "%",
        "The lasting fall within a burn-in's job that fails",
        "Azure's node checks have the same limit",
    )
    burn_in_start: float = _limit(
        10,
        "s",
        "The shortest start of that job from which a fall is measured",
        "An H100 is 8% faster in a burst than it can sustain",
    )
    burn_in_end: float = _limit(
        600,
        "s",
        "For how long the rate must be down at its end; in a shorter job, for its last twentieth",
        "A stall must not fail, nor a fall in the last hour of 48 pass",
    )
    missing_memory: float = _limit(
        0.1,
        "%",
        "How much less memory than its peers fails a GPU",
        "ECC takes 6.25% of GDDR memory, and a lost HBM stack 12.5% or more",
    )
    false_alarms: float = _limit(
        0.01,
        "%",
        "The significance level of each family of tests, with a Bonferroni correction",
        "At most 2% of healthy nodes may fail",
    )
    largest_family: float = _limit(
        128,
        "",
        "The most devices or nodes that this correction counts",
        "A slow GPU must not hide in a large fleet",
    )
    chip_spread: float = _limit(
        0.005,
        "%",
        "The prior for the standard deviation among healthy devices, and among nodes",
        "It is 0.25% among the L40S of one node, and 0.66% among A100 runs",
    )
    prior_weight: float = _limit(
        3,
        "",
        "That prior's degrees of freedom",
        "Enough to judge two devices, and few enough for eight to outweigh it",
    )
    tail_weight: float = _limit(
        4, "", "The degrees of freedom of a job's Student-t noise", "Real jobs have heavy tails"
    )
    least_noise: float = _limit(
        0.003,
        "%",
        "The floor on a job's noise",
        "Two jobs on one GPU differ by 0.14 to 0.35%, and no workload may outweigh all others",
    )
    run_noise: float = _limit(
        0.01,
        "%",
        "The floor on the noise between two runs, unless `--noise` gives another",
        "Runs on different A100s and days differ by this much",
    )
    stated_noise: float = _limit(
        1 / 3,
        "%",
        "How much of a job's own error still counts, once scatter between jobs has been measured",
        "A pattern that recurs in every job widens its interval to five times the real scatter",
    )
    fewest_for_scatter: float = _limit(
        4,
        "",
        "The devices that it takes to measure that scatter",
        "Among fewer, it would be the suspect's own lag",
    )
    fewest_workloads: float = _limit(
        3,
        "",
        "The workloads that a device must share with its peers to pass",
        "With fewer, one odd workload decides",
    )
    ruled_out: float = _limit(
        2,
        "×",
        "The loss that a workload's interval must rule out, as a multiple of the limit",
        "A workload that may have lost more is no evidence of health",
    )
    most_not_judged: float = _limit(
        1 / 3,
        "%",
        "The share of workloads that may be not judged in a comparison that passes",
        "One A100 workload in eight is noisy in every run",
    )
    fast_minority: float = _limit(
        1 / 8,
        "%",
        "The share of peers that cast doubt on all the others if they are far ahead",
        "One GPU of a node, but not one node of a fleet",
    )
    same_within: float = _limit(
        0.05,
        "%",
        "How near to 1 a ratio's interval must lie for the label `same`",
        "An interval that merely contains 1 shows nothing",
    )
    repeats_within: float = _limit(
        6 * 3600,
        "s",
        "How close to its latest run a device's earlier ones count as repeats in `compare`",
        "Alternating two builds takes hours, and a repair longer",
    )
    link_loss: float = _limit(
        0.05,
        "%",
        "The loss of bandwidth against its peers that makes a NIC or an uplink slow",
        "Healthy NICs may be 1% apart, a pair has 1% noise, and a loss of 10% must be found",
    )
    link_noise: float = _limit(
        3.5,
        "×",
        "The same where it is more, as a multiple of the lower tercile of repeated pairs' scatter",
        "Pairs that share a busy host scatter by 10 to 30%",
    )
    widest_link_loss: float = _limit(
        0.7, "%", "The loss that no noise excuses", "A link at a quarter of its speed must be found"
    )
    nic_failures: float = _limit(
        4,
        "",
        "The slow results with healthy partners that blame a NIC. Two fast ones clear it",
        "With dips in 2% of results, three would blame one of 8,192 NICs in one run in 20",
    )
    uplink_failures: float = _limit(
        3,
        "",
        "The saturating rounds in which an uplink must fall short to be blamed",
        "Uplinks are few, and a sum over many pairs seldom dips",
    )
    sustained_bandwidth: float = _limit(
        0.9,
        "%",
        "The least share of its best transfer that a healthy pair is taken to sustain",
        "A leaf that cannot fill its uplink must not be blamed for the difference",
    )
    rail_gap: float = _limit(
        0.3,
        "%",
        "How much slower than another a whole rail must be to count as a different link speed",
        "Speeds such as 25, 40, 100, 200 and 400 Gbit/s are further apart",
    )
    alert_results_for: float = _limit(
        24 * 3600, "s", "How long a slow result alerts", "Until the next nightly run"
    )
    alert_failures_for: float = _limit(
        3600, "s", "How long a failure alerts", "Long enough to be seen, as it is a single event"
    )
    stall: float = _limit(
        300, "s", "The silence after which a job has stalled", "A checkpoint can take minutes"
    )
    stall_windows: float = _limit(
        5, "×", "The same, as a multiple of its last window", "A single step may take minutes"
    )
    setup_stall: float = _limit(
        1800, "s", "The same before its first window", "That is the default `setup_timeout`"
    )


POLICY = Policy()
