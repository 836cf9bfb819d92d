"""A rate across processes, whose spread no single run can see."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from trainrate.timing.student import student_95
from trainrate.v1.result_pb2 import Rate, Repeats, Result


def across_repeats(results: Sequence[Result]) -> Iterator[Repeats]:
    logs = defaultdict(list)
    for result in results:
        if result.HasField("rate"):
            logs[result.name, result.node, result.device].append(math.log(result.rate.value))
    for (name, node, device), values in logs.items():
        if len(values) > 1:
            yield Repeats(
                name=name, node=node, device=device, count=len(values), rate=_rate(values)
            )


def _rate(logs: Sequence[float]) -> Rate:
    mean = statistics.fmean(logs)
    half = student_95(len(logs) - 1) * statistics.stdev(logs) / math.sqrt(len(logs))
    return Rate(value=math.exp(mean), low=math.exp(mean - half), high=math.exp(mean + half))
