"""What Prometheus reads from a worker. Run ids are never labels."""

from prometheus_client import CollectorRegistry, Counter, Gauge

from trainrate.results import state_name
from trainrate.v1.result_pb2 import Result, Window

_PLACE = ("workload", "node", "device")


class WorkerMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self._rate = Gauge(
            "trainrate_throughput_items_per_second",
            "Rate in the latest window of a running job",
            (*_PLACE, "unit"),
            registry=registry,
        )
        self._loss = Gauge(
            "trainrate_loss",
            "Loss in the latest window of a running job",
            _PLACE,
            registry=registry,
        )
        self._progress = Gauge(
            "trainrate_progress_ratio", "How far a running job has come", _PLACE, registry=registry
        )
        self._last_rate = Gauge(
            "trainrate_last_throughput_items_per_second",
            "Rate of the latest job, unless that failed",
            (*_PLACE, "unit"),
            registry=registry,
        )
        self._items = Counter(
            "trainrate_items", "Items processed", (*_PLACE, "unit"), registry=registry
        )
        self._runs = Counter(
            "trainrate_runs",
            "Results by outcome and cause of failure",
            (*_PLACE, "outcome", "cause"),
            registry=registry,
        )

    def begin(self, result: Result) -> None:
        self._progress.labels(*_place(result)).set(0)

    def report(self, result: Result, window: Window, progress: float) -> None:
        place = _place(result)
        self._rate.labels(*place, result.unit).set(window.items / window.seconds)
        self._items.labels(*place, result.unit).inc(window.items)
        self._progress.labels(*place).set(progress)
        if "loss" in window.metrics:
            self._loss.labels(*place).set(window.metrics["loss"])

    def end(self, result: Result) -> None:
        place = _place(result)
        self._rate.remove(*place, result.unit)
        self._loss.remove(*place)
        self._progress.remove(*place)
        self._runs.labels(*place, state_name(result.state), result.failure.cause).inc()
        if result.HasField("rate"):
            self._last_rate.labels(*place, result.unit).set(result.rate.value)
        elif result.HasField("failure"):
            self._last_rate.remove(*place, result.unit)


def _place(result: Result) -> tuple[str, str, str]:
    return result.workload, result.node, result.device
