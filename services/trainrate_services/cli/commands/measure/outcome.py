"""Says how a measurement ended: the result's state, its failure, its warnings and its notes."""

import signal
from collections.abc import Collection, Iterator

from trainrate import hooks
from trainrate.analysis.findings import counted
from trainrate.hardware.telemetry.findings import explain
from trainrate.hooks.channel import UNCOUNTED
from trainrate.profiling.summary import add_profile
from trainrate.results.failures import OUT_OF_MEMORY, device_error
from trainrate.results.runs import fail
from trainrate.timing.windows import steady_rate
from trainrate.v1.result_pb2 import Failure, Result, State
from trainrate_services.cli.commands.measure.session import EXIT_SECONDS, Session
from trainrate_services.worker.process import redact

_LOG_CHARACTERS, _SUMMARY_CHARACTERS = 4000, 600
_NOTABLE_VALIDATION = 0.005


def conclude(session: Session) -> Result:
    result, tally = session.result, session.tally
    if tally.uncounted:
        result.unit = "steps"
    failure = None if session.is_measured or session.is_cancelled else _failure(session)
    if failure or (session.is_cancelled and not session.is_measured):
        result.state = State.STATE_CANCELLED
        result.windows.extend(tally.timer.windows)
        if any(window.items and not window.warmup for window in result.windows):
            result.partial_rate.value = steady_rate(result.windows)
        if failure:
            fail(result, failure)
        return result
    session.fill(result)
    if not result.rate.value:
        message = "Its measured steps had no new batch. Give --items-per-step."
        fail(result, Failure(cause="unsupported", message=message))
        return result
    result.state = State.STATE_SUCCEEDED
    result.warnings.extend(_warnings(session))
    explain(result, feeds_model=True)
    if result.options.profile:
        add_profile(result, session.trace, session.profile_failure)
    return result


def notices(session: Session) -> Iterator[str]:
    tally = session.tally
    if tally.uncounted:
        return
    if tally.by_shape:
        yield (
            "Its DataLoader does not tell a batch's size, so that is the first dimension of the "
            "batch's tensors. If that is not the samples', give --items-per-step."
        )
    if tally.steps and tally.validation >= _NOTABLE_VALIDATION * (tally.ended - tally.began) > 0:
        share = tally.validation / (tally.ended - tally.began)
        yield f"Validation took {share:.0%} of the time. Its time counts, and its samples do not."


def why_no_step(events: Collection[str]) -> str:
    if hooks.PYTHON_STARTED not in events:
        return (
            "No Python process loaded trainrate's hooks, which come through PYTHONPATH. A shell "
            "script must keep that, as in PYTHONPATH=src:$PYTHONPATH. python -I, -E and -S ignore "
            "them, and so does Python before 3.9. With a container, sudo, ssh or srun, run "
            "trainrate inside."
        )
    if hooks.TORCH_IMPORTED not in events:
        return "No process that loaded trainrate's hooks imported torch."
    return (
        "Steps are found through torch.optim.Optimizer.step. For a loop that has no such "
        "optimizer, use trainrate.meter.Meter."
    )


def _failure(session: Session) -> Failure | None:
    steps, crashes = session.tally.steps, session.ranks.crashes
    when = f"after {counted(steps, 'step')}" if steps else "before its first step"
    if deadline := session.expired:
        message = f"Not finished after {deadline.seconds:g} s; it was ended {when}."
        remedy = f"Raise --{deadline.option.replace('_', '-')} if it is only slow."
        hint = "" if steps else f" {why_no_step(session.events)}"
        return Failure(cause="timeout", message=f"{message} {remedy}{hint}", inconclusive=True)
    if session.is_out_of_step:
        message = (
            f"Its ranks did not take the same steps: one fell behind {when}. Give every rank "
            "equally many batches, as DistributedSampler does. If they have, a rank hangs."
        )
        return Failure(cause="unsupported", message=message)
    # A shell script may hide the status. An exception in some helper is no failure of training.
    pids = {rank.hello.pid for rank in session.ranks.members}
    if session.status or any(crash.pid in pids or not steps for crash in crashes):
        return _crash(session, f"The command {_ending(session.status)} {when}.")
    if len(session.tally.timer.windows) < 2:
        message = f"The command {_ending(session.status)} {when}, so there is no rate."
        hint = "Let it train for longer." if steps else why_no_step(session.events)
        return Failure(cause="unsupported", message=f"{message} {hint}")
    return None


def _crash(session: Session, message: str) -> Failure:
    pids = {rank.hello.pid for rank in session.ranks.members}
    crashes = sorted(session.ranks.crashes, key=lambda crash: crash.pid not in pids)
    if not crashes:
        return Failure(cause="crashed", message=f"{message} Its own output may say why.")
    summary = redact(crashes[0].summary).strip()
    failure = device_error(summary) or Failure(cause="crashed")
    if summary.startswith(("ModuleNotFoundError", "ImportError")):
        failure.cause = "missing_dependency"
    elif summary.startswith("MemoryError") or OUT_OF_MEMORY.search(summary):
        failure.cause = "out_of_memory"
    failure.message = f"{message} {failure.message or summary[:_SUMMARY_CHARACTERS]}"
    failure.log = redact(crashes[0].traceback)[-_LOG_CHARACTERS:]
    return failure


def _ending(status: int | None) -> str:
    if status and status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


def _warnings(session: Session) -> Iterator[str]:
    members, tally = session.ranks.members, session.tally
    if tally.uncounted:
        yield (
            f"The rate is in steps, as its items cannot be counted: {UNCOUNTED[tally.uncounted]}. "
            "Give --items-per-step."
        )
    if len(members) < (world_size := members[0].hello.world_size):
        yield (
            f"The rate is that of {len(members)} of {world_size} ranks. The others are on other "
            "nodes, or took no step."
        )
    if session.ranks.strangers:
        yield (
            f"Other processes ({session.ranks.strangers}) took steps too. Only the first to step "
            "counts, with its process group."
        )
    if not session.is_measured:
        steps = counted(tally.steps, "step")
        yield f"The script ended by itself after {steps}, before the measurement was over."
    elif session.was_killed:
        yield f"The script had not exited {EXIT_SECONDS:g} s after its stop, and was killed."
    elif session.status:
        yield f"After the measurement, the command {_ending(session.status)}."
