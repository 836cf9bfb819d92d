"""What the importers share: parameters, rates and causes of failure."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from trainrate.results.failures import OUT_OF_MEMORY
from trainrate.results.importers.figures import are_usable
from trainrate.results.masking import mask
from trainrate.timing.estimate import Estimate
from trainrate.v1.result_pb2 import Failure, Result, State

MEBIBYTE = 2**20
#: A GPU whose utilization is below this is idle.
IDLE = 0.05
_TOLERANCE = 0.01
_LOG_LINES = 20
_LINE_LENGTH = 600
_MISSING_MODULE = re.compile(r"No module named|ImportError: ")
_EXCEPTION = re.compile(r"^(\[rank\d+\]: )?[\w.]*(Error|Exception)\b")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# Not part of the work: settings that are sized to the machine, and secrets.
_NOT_WORK = re.compile(r"workers$|cpus_per_gpu|(^|[._])(token|key|secret|password)$", re.I)
_BATCH_SIZES = ("per_device_train_batch_size", "train.batch_size_per_gpu", "mini_batch_size")


def is_positive(value: object) -> bool:
    return isinstance(value, (float, int)) and 0 < value < math.inf


def parameters(words: Iterable[object]) -> dict[str, Any]:
    """A command's `--flag value` and `key=value` words, without paths on that machine."""
    found: dict[str, Any] = {}
    flag = ""
    for word in map(str, words):
        is_flag = re.match(r"--?[A-Za-z]", word)
        if is_flag or re.match(r"[\w.]+=", word):
            name, equals, value = word.lstrip("-").partition("=")
            name = name.replace("-", "_")
            found[name] = _natural(value) if equals else True
            flag = "" if equals else name
        elif flag:
            found[flag], flag = _natural(word), ""
    for alias in _BATCH_SIZES:
        if alias in found and "batch_size" not in found:
            found["batch_size"] = found.pop(alias)
    return {
        name: mask(value) if isinstance(value, str) else value
        for name, value in found.items()
        if not _NOT_WORK.search(name) and not re.search(r"(^|=)/", str(value))
    }


def _natural(text: str) -> float | str:
    try:
        return float(text) if math.isfinite(float(text)) else text
    except ValueError:
        return text


def succeed(result: Result) -> None:
    """Estimates warm-up, rate and interval from its windows, as for trainrate's own jobs."""
    if not are_usable(result.windows):
        raise ValueError("it holds a sample that is out of range")
    windows = [window for window in result.windows if not window.warmup]
    found = Estimate(windows, _TOLERANCE)
    for window in windows[: found.cut]:
        window.warmup = True
    result.state = State.STATE_SUCCEEDED
    result.rate.CopyFrom(found.rate())


def failure_in(output: Sequence[str], otherwise: Failure) -> Failure:
    """The cause that a job's output shows, with the lines up to the one that shows it."""
    text = _COLOUR.sub("", "\n".join(line.rstrip("\r\n") for line in output))
    lines = [line for line in text.encode(errors="replace").decode().splitlines() if line.strip()]
    errors = [number for number, line in enumerate(lines) if _EXCEPTION.match(line)]
    # Libraries log optional modules that they did without, so only an exception counts for those.
    signs = [
        ("out_of_memory", OUT_OF_MEMORY, errors),
        ("missing_dependency", _MISSING_MODULE, errors),
        ("out_of_memory", OUT_OF_MEMORY, range(len(lines))),
        ("crashed", _EXCEPTION, errors if otherwise.cause == "crashed" else []),
    ]
    # The first exception is the cause. Later ones come from cleaning up after it.
    shown = ((cause, n) for cause, sign, numbers in signs for n in numbers if sign.search(lines[n]))
    cause, message = otherwise.cause, otherwise.message
    if found := next(shown, None):
        cause, lines = found[0], lines[: found[1] + 1]
        message = re.sub(r"^\[rank\d+\]: ", "", lines[-1])
    log = "\n".join(_excerpt(line) for line in lines[-_LOG_LINES:])
    return Failure(cause=cause, message=_excerpt(message.strip()), log=log)


def _excerpt(line: str) -> str:
    """Masked first, since half of a token no longer looks like one."""
    return mask(line[: 2 * _LINE_LENGTH])[:_LINE_LENGTH]
