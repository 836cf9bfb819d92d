"""A comparison's settings and its outcome."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from trainrate.analysis.findings import Finding, NotJudged, Outcome, outcome
from trainrate.analysis.measurements import Hardware, Measurement
from trainrate.analysis.policy import POLICY
from trainrate.results.work import Difference
from trainrate.timing.student import NORMAL_95, student

# A factor of 20,000: uninformative, but `exp` does not overflow.
_WIDEST_MARGIN = 10


@dataclass(frozen=True)
class Rules:
    #: A loss of more than this fraction fails. Without it, a loss is reported and passes.
    fail_below: float | None = None
    #: The floor on the run-to-run noise.
    noise: float = field(default_factory=lambda: POLICY.run_noise)
    allow_different_work: bool = False
    #: The sides took turns on one machine, so they met the same load.
    interleaved: bool = False

    @property
    def limit(self) -> float:
        return POLICY.loss if self.fail_below is None else self.fail_below


@dataclass(frozen=True)
class Ratio:
    """Of two rates, with its 95% confidence interval."""

    log: float
    #: Standard errors: from run to run, which all workloads share, and within their jobs.
    between: float
    within: float
    #: The degrees of freedom of `within`, if that is the scatter of interleaved pairs.
    df: float | None = None
    #: For those, the loss that the interval must exclude for the label `same`, as a log ratio.
    ruled_out: float | None = None

    @classmethod
    def mean(cls, weighted: Sequence[tuple["Ratio", float]]) -> "Ratio":
        total = sum(weight for _, weight in weighted)
        parts = [(r, weight / total if total else 1 / len(weighted)) for r, weight in weighted]
        within = math.hypot(*(ratio.within * share for ratio, share in parts))
        # Welch and Satterthwaite
        doubt = sum((ratio.within * share) ** 4 / ratio.df for ratio, share in parts if ratio.df)
        return cls(
            sum(ratio.log * share for ratio, share in parts),
            sum(ratio.between * share for ratio, share in parts),
            within,
            within**4 / doubt if doubt else None,
            parts[0][0].ruled_out,
        )

    @property
    def error(self) -> float:
        return math.hypot(self.between, self.within)

    @property
    def margin(self) -> float:
        """Half the width of the interval, as a logarithm."""
        t = student(NORMAL_95, self.df) if self.df else NORMAL_95
        return math.hypot(NORMAL_95 * self.between, t * self.within)

    @property
    def value(self) -> float:
        return math.exp(self.log)

    @property
    def low(self) -> float:
        return math.exp(self.log - min(self.margin, _WIDEST_MARGIN))

    @property
    def high(self) -> float:
        return math.exp(self.log + min(self.margin, _WIDEST_MARGIN))

    @property
    def verdict(self) -> str:
        if not self.low <= 1 <= self.high:
            return "faster" if self.low > 1 else "slower"
        narrow = min(self.low, 1 / self.high) >= 1 - POLICY.same_within
        if self.ruled_out is not None:
            narrow = self.margin - self.log <= self.ruled_out
        return "same" if narrow else "inconclusive"


@dataclass
class WorkloadRow:
    name: str
    #: Why there is no ratio: `missing`, `failed`, `new` or `different_work`.
    problem: str = ""
    model: str = ""
    unit: str = ""
    #: The geometric mean over devices and repeats.
    base_rate: float | None = None
    new_rate: float | None = None
    ratio: Ratio | None = None
    weight: float = 1
    #: Where the interval comes from: `repeats`, `floor` or `pairs`.
    noise: str = ""
    differences: list[Difference] = field(default_factory=list)
    #: Each device's measurement, with its log ratio as `log`.
    changes: list[Measurement] = field(default_factory=list)
    #: On most of its devices, as a log ratio.
    typical_loss: float = 0
    #: Those of the comparison's failures and doubts that say its jobs failed or are missing.
    absences: list[Finding] = field(default_factory=list)

    @property
    def verdict(self) -> str:
        return self.ratio.verdict if self.ratio else self.problem


@dataclass(frozen=True)
class DeviceRow:
    hardware: Hardware
    #: The median over its workloads.
    ratio: Ratio
    workloads: int

    def document(self) -> dict[str, Any]:
        place = self.hardware.place
        where = {"node": place.node, "device": place.device, "index": place.device_index}
        where |= {"uuid": self.hardware.uuid, "workloads": self.workloads}
        return where | _ratio_fields(self.ratio, "")


@dataclass
class Comparison:
    rules: Rules
    workloads: list[WorkloadRow] = field(default_factory=list)
    devices: list[DeviceRow] = field(default_factory=list)
    #: The weighted geometric mean of the ratios that are not too noisy, and their number.
    overall: Ratio | None = None
    counted: int = 0
    #: Whether that is beyond the limit and the noise.
    is_slower: bool = False
    changes: list[Difference] = field(default_factory=list)
    #: Losses beyond the limit.
    regressions: list[Finding] = field(default_factory=list)
    #: Work that fails more often than it did, and hardware that is gone.
    failures: list[Finding] = field(default_factory=list)
    doubts: list[Finding] = field(default_factory=list)
    not_judged: list[NotJudged] = field(default_factory=list)
    remarks: list[Finding] = field(default_factory=list)

    @property
    def outcome(self) -> Outcome:
        regressed = self.regressions and self.rules.fail_below is not None
        return outcome(failed=regressed or self.failures, doubted=self.doubts)

    def document(self) -> dict[str, Any]:
        return {
            "outcome": self.outcome,
            "fail_below": self.rules.fail_below,
            "noise_floor": self.rules.noise,
            "overall": _ratio_fields(self.overall, "inconclusive"),
            "workloads": [
                {"workload": row.name, "model": row.model, "unit": row.unit}
                | {"base_rate": row.base_rate, "new_rate": row.new_rate, "noise": row.noise}
                | _ratio_fields(row.ratio, row.problem)
                | {"differences": list(map(_change, row.differences))}
                for row in self.workloads
            ],
            "devices": [row.document() for row in self.devices],
            "changes": list(map(_change, self.changes)),
            "regressions": list(map(Finding.document, self.regressions)),
            "failures": list(map(Finding.document, self.failures)),
            "doubts": list(map(Finding.document, self.doubts)),
            "not_judged": list(map(Finding.document, self.not_judged)),
            "remarks": list(map(Finding.document, self.remarks)),
        }


def _ratio_fields(ratio: Ratio | None, otherwise: str) -> dict[str, Any]:
    if ratio is None:
        return {"ratio": None, "low": None, "high": None, "verdict": otherwise}
    return {"ratio": ratio.value, "low": ratio.low, "high": ratio.high, "verdict": ratio.verdict}


def _change(difference: Difference) -> dict[str, str]:
    return {"what": difference.what, "base": difference.first, "new": difference.second}
