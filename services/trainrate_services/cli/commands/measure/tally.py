"""Feeds the ranks' reports to the timer, and says when the next window closes."""

from collections.abc import Sequence

from trainrate.hooks.channel import MOST_STEPS_WITHOUT_BATCH, Answer, Report
from trainrate.timing.limits import Limits
from trainrate.timing.timer import Timer
from trainrate.timing.windows import join_ranks
from trainrate.v1.result_pb2 import PeakMemory, Result, Window

#: As for a workload. They allocate, autotune, and rebuild DDP's buckets.
FIRST_STEPS = 4


class Tally:
    """It times the steps too, since the samples may prove uncountable at any time."""

    def __init__(self, limits: Limits, items_per_step: float | None) -> None:
        self._items_per_step = items_per_step
        self._of_items = Timer(limits, first_steps=FIRST_STEPS)
        self._of_steps = Timer(limits, first_steps=FIRST_STEPS)
        #: Why the rate is in steps, if it is: a key of `UNCOUNTED`.
        self.uncounted = ""
        self.by_shape = False
        self.steps = 0
        #: When the first window opened and the last closed, on `time.monotonic`.
        self.began = self.ended = 0.0
        #: Seconds in all the windows.
        self.validation = self._compile = 0.0
        self._peak_memory: dict[str, float] = {}

    @property
    def timer(self) -> Timer:
        return self._of_steps if self.uncounted else self._of_items

    def add(self, reports: Sequence[Report], *, is_timed: bool = True) -> None:
        """One from each rank, for the same steps."""
        first = reports[0]
        self.steps += len(first.ends)
        if not self._items_per_step:
            # The first steps do not bind: a script may take one on no data, to make its state.
            if self.steps <= FIRST_STEPS or not self.uncounted:
                self.uncounted = self._why_uncounted(reports)
            self.by_shape |= any(report.by_shape for report in reports)
        if not is_timed:
            return
        self.began, self.ended = self.began or first.opened, first.ends[-1]
        self.validation += max(report.validation for report in reports)
        self._compile += max(report.compile for report in reports)
        for name, used in (item for report in reports for item in report.peak_memory.items()):
            self._peak_memory[name] = max(used, self._peak_memory.get(name, 0))
        window = join_ranks([self._window(report) for report in reports])
        # The ranks share a clock. The longest of their windows would count each lag twice.
        window.seconds = max(r.ends[-1] for r in reports) - max(r.opened for r in reports)
        window.data_wait = min(window.data_wait, window.seconds)
        if not self._items_per_step:
            in_steps = Window()
            in_steps.CopyFrom(window)
            in_steps.items = window.steps
            self._of_steps.add_window(in_steps, first.opened, first.ends)
        if self.steps <= FIRST_STEPS or not self.uncounted:
            self._of_items.add_window(window, first.opened, first.ends)

    def next_window(self, ranks: int) -> Answer:
        due = self.timer.due
        if ranks > 1 or self.steps < FIRST_STEPS:
            return Answer("measure", steps=due.steps)
        if items_per_step := 1 if self.uncounted else self._items_per_step:
            return Answer("measure", seconds=due.seconds, steps=due.items / items_per_step)
        return Answer("measure", seconds=due.seconds, samples=due.items)

    def result(self) -> Result:
        result = self.timer.result()
        result.times.compile = self._compile
        result.peak_memory.CopyFrom(PeakMemory(**self._peak_memory))
        return result

    def _window(self, report: Report) -> Window:
        steps, seconds = len(report.ends), report.ends[-1] - report.opened
        return Window(
            items=steps * self._items_per_step if self._items_per_step else report.samples,
            seconds=seconds,
            steps=steps,
            data_wait=report.data_wait,
            warmup=report.compile > 0,
        )

    def _why_uncounted(self, reports: Sequence[Report]) -> str:
        """One rank may load for all, as in Accelerate with an IterableDataset."""
        loading = [report for report in reports if report.uncounted != "no_loader"]
        if not loading:
            return "no_loader"
        most = MOST_STEPS_WITHOUT_BATCH
        if reports[0].is_cut_short:  # no more will come
            most = min(most, self.steps // 2)
        if min(report.steps_without_batch for report in loading) > most:
            return "kept_batches"
        return next((report.uncounted for report in loading if report.uncounted), "")
