"""One self-contained HTML page: the verdict first, and then the evidence."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import jinja2

from trainrate.analysis.findings import counted, listing, whereabouts
from trainrate.analysis.policy import POLICY
from trainrate.analysis.ranking import Ranking
from trainrate.analysis.report import Report
from trainrate.analysis.rows import Row
from trainrate.results.grouping import grouped
from trainrate.results.place import Place
from trainrate.v1.result_pb2 import Result
from trainrate_services.cli.commands.report import answers, plots, standings, wording
from trainrate_services.cli.commands.report.caveats import caveats
from trainrate_services.cli.commands.report.fabric import fabric_maps
from trainrate_services.cli.commands.report.heat_map import FULL_COLOUR, heat_map
from trainrate_services.cli.commands.report.ratio_chart import ratio_chart
from trainrate_services.cli.escaping import plain

_LOG_LINES = 12


def page_templates(*folders: Path) -> jinja2.Environment:
    """The report's own, and those in `folders`, which may build on them."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader([Path(__file__).with_name("templates"), *folders]),
        autoescape=True,
        finalize=lambda value: plain(value) if type(value) is str else value,  # not Markup
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"wording": wording, "plots": plots, "counted": counted}
    templates.globals["fabric_maps"] = fabric_maps
    return templates


def log_tail(log: str) -> str:
    return "\n".join(log.splitlines()[-_LOG_LINES:])


def to_html(reports: Sequence[Report], ranking: Ranking | None) -> str:
    templates = page_templates()
    templates.globals |= {
        "answers": answers,
        "caveats": caveats,
        "standings": standings,
        "ratio_chart": ratio_chart,
        "run_noise": POLICY.run_noise,
        "heat_map": heat_map,
        "full_colour": FULL_COLOUR,
        "slow_places": _slow_places,
        "progressions": _progressions,
        "failures_by_cause": _failures_by_cause,
        "environment": _environment,
    }
    return templates.get_template("page.html").render(reports=reports, ranking=ranking)


def _slow_places(report: Report) -> set[Place]:
    speed = report.diagnosis.speed
    return {lag.place for lag in (*speed.slow_devices, *speed.failed_probes)}


def _progressions(report: Report) -> dict[str, list[Row]]:
    rows = [row for row in report.rows if row.measured and row.example.placement == "progression"]
    series = grouped(rows, lambda row: f"{row.example.name} {row.variant}".strip())
    return {
        name: sorted(steps, key=lambda row: row.world_size)
        for name, steps in series.items()
        if len(steps) > 1
    }


def _failures_by_cause(report: Report) -> dict[str, list[dict[str, object]]]:
    causes: dict[str, list[dict[str, object]]] = defaultdict(list)
    for row in report.rows:
        failed = (result for result in row.results if result.failure.cause in row.causes)
        for cause, results in grouped(failed, lambda result: result.failure.cause).items():
            failure = results[0].failure
            where = listing((whereabouts(Place.of(result)) for result in results), 4)
            entry = {"title": row.title, "jobs": row.causes[cause], "where": where}
            causes[cause].append(entry | {"message": failure.message, "log": log_tail(failure.log)})
    return causes


def _environment(report: Report) -> dict[str, str]:
    results = report.source.run.results
    facts: dict[str, Callable[[Result], object]] = {
        "Nodes": lambda result: len(result.place.nodes) == 1 and result.node,
        "Driver": lambda result: result.software.driver,
        "CUDA": lambda result: result.software.cuda,
        "ROCm": lambda result: result.software.rocm,
        "torch": lambda result: result.software.torch,
        "Python": lambda result: result.software.python,
        "System": lambda result: result.software.platform,
        "CPU threads": lambda result: result.software.threads,
        "trainrate": lambda result: result.software.trainrate,
        "Preset": lambda result: result.preset,
        "Data": lambda result: result.data.source,
        "Variables": lambda result: ", ".join(
            f"{name}={value}" for name, value in sorted(result.software.environment.items())
        ),
    }
    found = {"Hardware": wording.hardware(report), "Run": report.source.run.run_id}
    if starts := [result.started.ToDatetime() for result in results if result.HasField("started")]:
        found["Started"] = f"{min(starts):%Y-%m-%d %H:%M} UTC"
    for name, fact in facts.items():
        found[name] = listing((str(value) for value in map(fact, results) if value), 9)
    return {name: value for name, value in found.items() if value}
