"""Adds to a worker's result what only the coordinator knows."""

from trainrate.v1.result_pb2 import Result, Run


class Labels:
    def __init__(self, run: Run) -> None:
        self._run = run
        #: Where each progression has its result on one device.
        self._firsts: dict[tuple[str, str, int], int] = {}
        for index, result in enumerate(run.results):
            if result.placement == "progression":
                self._firsts.setdefault(_series(result), index)

    def add(self, result: Result, index: int) -> None:
        planned = self._run.results[index]
        for field in ("name", "node", "device", "repeat", "placement", "weight"):
            setattr(result, field, getattr(planned, field))
        result.warnings.extend(planned.warnings)
        if result.placement == "progression" and result.HasField("rate"):
            first = self._firsts[_series(result)]
            alone = result if first == index else self._run.results[first]
            if alone.rate.value:
                ideal = alone.rate.value * len(result.devices)
                result.quality["scaling_efficiency"] = result.rate.value / ideal


def _series(result: Result) -> tuple[str, str, int]:
    return result.name, result.node, result.repeat
