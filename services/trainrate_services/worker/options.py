"""Checks a request's options and fills in their defaults."""

import math

from trainrate.errors import UsageError
from trainrate.timing import Limits
from trainrate.v1.request_pb2 import Options

DEFAULT_DURATION = 10.0
SET_UP_ALLOWANCE = 1800.0
_LIMITS = ("duration", "max_count", "sample_duration", "warmup")
# A shorter window would measure the reporting rather than the training.
_SHORTEST_WINDOW = 0.01


def resolve_options(given: Options) -> Options:
    for field, value in given.ListFields():
        if isinstance(value, float):
            too_low = value < 0 if field.name == "warmup" else value <= 0
            if too_low or not math.isfinite(value):
                lowest = "0 or more" if field.name == "warmup" else "above 0"
                raise UsageError(f"{field.name} must be a number {lowest}, not {value:g}.")
    options = Options(
        sample_duration=Limits.sample_duration,
        warmup=Limits.warmup,
        seed=0,
        evaluate=False,
        save_checkpoints=False,
    )
    options.MergeFrom(given)
    if options.sample_duration < _SHORTEST_WINDOW:
        raise UsageError(f"sample_duration must be at least {_SHORTEST_WINDOW}.")
    if not options.HasField("duration") and not options.HasField("max_count"):
        options.duration = DEFAULT_DURATION
    if not options.HasField("timeout"):
        options.timeout = SET_UP_ALLOWANCE + options.warmup + options.duration
    return options


def timer_limits(options: Options) -> dict[str, float]:
    return {field.name: value for field, value in options.ListFields() if field.name in _LIMITS}
