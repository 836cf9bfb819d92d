"""`trainrate list`."""

from trainrate.results import to_json
from trainrate.spec.describe import describe, param_help, preset_changes, spell_default
from trainrate.v1.coordinator_pb2 import ListWorkloadsResponse
from trainrate.v1.workload_pb2 import Workload
from trainrate_services.cli.lookup import find_workload
from trainrate_services.cli.tables import make_console, make_table
from trainrate_services.workloads import workload_names


def show_catalogue(word: str | None, as_json: bool) -> None:
    workloads = [describe(find_workload(name)) for name in ([word] if word else workload_names())]
    if as_json:
        print(to_json(ListWorkloadsResponse(workloads=workloads)))
    elif word:
        _show_parameters(workloads[0])
    else:
        rows = ([workload.name, workload.unit, workload.summary] for workload in workloads)
        make_console().print(make_table(["workload", "unit", "what it does"], rows))


def _show_parameters(workload: Workload) -> None:
    console = make_console()
    console.print(f"{workload.name}: {workload.summary}", style="bold")
    facts = {"counts": workload.unit, "--data": workload.data, "--evaluate": workload.quality}
    facts |= {f"--preset {name}": changes for name, changes in preset_changes(workload).items()}
    for name, fact in facts.items():
        if fact:
            console.print(f"{name}: {fact}")
    for title, harness in (("parameter", False), ("of the harness", True)):
        rows = [
            [f"--{param.name.replace('_', '-')}", spell_default(param), param_help(param)]
            for param in workload.params
            if param.harness == harness
        ]
        if rows:
            console.print()
            console.print(make_table([title, "default", ""], rows))
