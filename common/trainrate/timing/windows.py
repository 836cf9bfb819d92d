"""Lists of windows: their rate, and keeping them short however long a run lasts."""

from collections.abc import Sequence

from trainrate.v1.result_pb2 import Window

MAX_WINDOWS = 2048


def steady_rate(windows: Sequence[Window]) -> float:
    """Total items over total time, outside the warm-up: a stall weighs as long as it lasts."""
    steady = [window for window in windows if not window.warmup]
    return sum(window.items for window in steady) / sum(window.seconds for window in steady)


def join_ranks(ranks: Sequence[Window]) -> Window:
    """The same steps on each rank: items are summed, and the slowest rank's time counts."""
    return Window(
        items=sum(window.items for window in ranks),
        seconds=max(window.seconds for window in ranks),
        steps=ranks[0].steps,
        data_wait=max(window.data_wait for window in ranks),
        warmup=any(window.warmup for window in ranks),
    )


def append_bounded(windows: list[Window], window: Window) -> None:
    """Past `MAX_WINDOWS`, adjacent ones are merged into windows of about equal length."""
    windows.append(window)
    if len(windows) <= MAX_WINDOWS:
        return
    longest = 3 * sum(each.seconds for each in windows) / MAX_WINDOWS
    joined = [windows[0]]
    for each in windows[1:]:
        last = joined[-1]
        if last.warmup == each.warmup and last.seconds + each.seconds <= longest:
            joined[-1] = _join(last, each)
        else:
            joined.append(each)
    windows[:] = joined


def _join(earlier: Window, later: Window) -> Window:
    return Window(
        items=earlier.items + later.items,
        seconds=earlier.seconds + later.seconds,
        steps=earlier.steps + later.steps,
        data_wait=earlier.data_wait + later.data_wait,
        warmup=later.warmup,
        metrics=later.metrics,
    )
