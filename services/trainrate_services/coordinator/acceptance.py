"""What an acceptance test adds to its suite: health readings, replay, fabric and the burn-in."""

from trainrate.errors import UsageError
from trainrate.hardware.health.expectation import validate_expectation
from trainrate.v1.coordinator_pb2 import CoordinatorServiceRunRequest
from trainrate.v1.request_pb2 import Acceptance, Options, Suite, SuiteEntry
from trainrate_services.worker.options import LONGEST_SECONDS

ACCEPTANCE_SUITE = "acceptance"
_DEFAULT_RETESTS = 2
#: Its entries' workloads. Training finds more faults, and matmul draws more power.
_BURN_IN = {"burn_in_gpt": "gpt", "burn_in_matmul": "matmul"}
# Its measure_timeout includes the wait for the slowest node's set-up.
_FABRIC = SuiteEntry(name="fabric", workload="fabric", weight=0, min_nodes=2)
_FABRIC.options.CopyFrom(Options(setup_timeout=600, measure_timeout=1200))


def is_acceptance(request: CoordinatorServiceRunRequest) -> bool:
    return request.HasField("acceptance") or request.custom_suite.HasField("acceptance")


def add_acceptance(suite: Suite, asked: Acceptance) -> None:
    """Before the entries' settings are resolved. A resumed suite has been through this already."""
    acceptance = suite.acceptance
    acceptance.SetInParent()
    if asked.HasField("expect"):
        acceptance.ClearField("expect")
    acceptance.MergeFrom(asked)
    if acceptance.HasField("expect"):
        validate_expectation(acceptance.expect)
    if not suite.HasField("retests"):
        suite.retests = _DEFAULT_RETESTS
    fabrics = [entry for entry in suite.workloads if entry.workload == _FABRIC.workload]
    if acceptance.HasField("fabric") and not acceptance.fabric:
        for entry in fabrics:
            suite.workloads.remove(entry)
    elif not fabrics:
        suite.workloads.append(_FABRIC)
    if not acceptance.HasField("burn_in"):
        return
    if not 1 <= acceptance.burn_in <= LONGEST_SECONDS:
        raise UsageError(
            f"burn_in must be from 1 s to a year, not {acceptance.burn_in:g} s. Leave it out for "
            "no burn-in."
        )
    present = {entry.name: entry.workload for entry in suite.workloads}
    for name, workload in _BURN_IN.items():
        if present.get(name) != workload:
            suite.workloads.add(name=name, workload=workload, weight=0)


def set_checks(suite: Suite) -> None:
    """After they are resolved, so that no other setting shortens the burn-in."""
    for entry in suite.workloads:
        if suite.acceptance.burn_in and entry.name in _BURN_IN:
            seconds = suite.acceptance.burn_in / len(_BURN_IN) / suite.repeat
            options = Options(duration=seconds, burn_in=True, health=True)
            if setup := entry.options.setup_timeout:
                options.setup_timeout = setup
            entry.options.CopyFrom(options)
            entry.placement = "each"
        entry.options.replay = True
    # Counters need only a first and a last reading, best from jobs that load the whole node.
    loads = [entry for entry in suite.workloads if entry.placement != "pairs"]
    everywhere = [entry for entry in loads if entry.min_devices < 2] or loads
    whole = [entry for entry in everywhere if entry.placement in ("each", "per_node", "together")]
    across = [e for e in suite.workloads if e.placement in ("together", "pairs")]  # last on Slurm
    for entry in (*everywhere[:1], *whole[:1], *whole[-1:], *across[-1:], *loads[-1:]):
        entry.options.health = True
