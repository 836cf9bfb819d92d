"""Turns a profile into one or two things to do."""

from collections.abc import Iterator

from trainrate.profiling.lines import where
from trainrate.v1.profile_pb2 import Advice, Profile, SourceLine

# The fraction of a step from which each deserves advice.
_WAITING, _IDLE, _OPTIMIZER, _OPERATOR = 0.1, 0.2, 0.3, 0.2
_MOST = 2
# What a model should spend its time in: matmuls, convolutions, attention, and compiled code.
_EXPECTED = (
    *("mm", "matmul", "linear", "conv", "attention", "attn", "rnn", "lstm", "gru", "nvjet"),
    *("compiled", "nccl", "c10d"),
)


def advise(profile: Profile, measured_step: float, idle_line: SourceLine | None) -> list[Advice]:
    """`idle_line` is one that accounts for most of the idle time."""
    found = sorted(_findings(profile, measured_step, idle_line), key=lambda each: -each[0])
    advice = [Advice(cause=cause, message=message) for _, cause, message in found[:_MOST]]
    if advice:
        return advice
    message = "Nothing stands out: the time goes into the model's own operators"
    if profile.operators:
        top = profile.operators[0]
        message += f", most into {top.name} ({top.seconds / profile.step_seconds:.0%})"
    return [Advice(cause="none", message=f"{message}.")]


def _findings(
    profile: Profile, measured_step: float, idle_line: SourceLine | None
) -> Iterator[tuple[float, str, str]]:
    phases, step = profile.phases, profile.step_seconds
    if (data := phases.data / step) >= _WAITING:
        remedy = "Give the DataLoader more workers, or do less for each item"
        pinning = "; pin its memory and copy with non_blocking=True" * profile.on_gpu
        yield data, "data", f"Waiting for data takes {data:.0%} of a step. {remedy}{pinning}."
    if (communication := phases.communication / step) >= _WAITING:
        message = (
            f"Communication takes {communication:.0%} of a step, with any wait for a slower rank. "
            "Use a larger batch or gradient accumulation, and check the links between the devices."
        )
        yield communication, "communication", message
    if (optimizer := phases.optimizer / step) >= _OPTIMIZER:
        message = (
            f"The optimizer takes {optimizer:.0%} of a step. Try fused=True or a larger batch."
        )
        yield optimizer, "optimizer", message
    for operator in profile.operators:
        expected = any(word in operator.name.lower() for word in _EXPECTED)
        if (fraction := operator.seconds / step) >= _OPERATOR and not expected:
            at = f", at {where(operator.source)}" if operator.HasField("source") else ""
            remedy = "Replace it, call it less often, or give it less to do."
            yield (
                fraction,
                "operator",
                f"{operator.name} takes {fraction:.0%} of a step{at}. {remedy}",
            )

    # The profiler slows only the host, which a GPU shows as idle time.
    overhead = max(0, step - measured_step) if profile.on_gpu and not idle_line else 0
    idle = (phases.idle - overhead) / (step - overhead)
    state = "The GPU is idle" if profile.on_gpu else "No operator runs"
    state += f" for {idle:.0%} of a {'measured ' * bool(overhead)}step"
    sync = next((each for each in profile.host_syncs if each.source.line and each.calls >= 1), None)
    remedy = "Keep the value on the device, and read it less often."
    if idle >= _IDLE and idle_line:
        message = f"{state}, mostly at {where(idle_line)}. Speed that up, or move it off the loop."
        yield idle, "idle", message
    elif idle >= _WAITING and profile.on_gpu and sync:
        yield idle, "host_sync", f"{state}, and the host syncs at {where(sync.source)}. {remedy}"
    elif idle >= _IDLE:
        message = f"{state}, while Python runs. Use a larger batch, or try torch.compile."
        yield idle, "idle", message
    if sync and not profile.on_gpu:
        yield 0, "host_sync", f"On a GPU the host would sync at {where(sync.source)}. {remedy}"
