"""Reports for programs: JSON and CSV."""

import csv
import io
import json
import math
from collections.abc import Sequence
from typing import Any

from trainrate.analysis.answers import Answer
from trainrate.analysis.comparison import Ratio
from trainrate.analysis.ranking import Ranking, Standing
from trainrate.analysis.report import Report
from trainrate.analysis.rows import Row, models
from trainrate.analysis.score import MILABENCH_VERSION
from trainrate_services.cli.commands.report.answers import tell
from trainrate_services.cli.commands.report.caveats import caveats
from trainrate_services.cli.escaping import csv_cell


def to_json(reports: Sequence[Report], ranking: Ranking | None) -> str:
    document = _ranking(reports, ranking) if ranking else _report(reports[0])
    return json.dumps(document, indent=2) + "\n"


def to_csv(reports: Sequence[Report]) -> str:
    rows = [
        _workload(report, row, run_complete=report.complete)
        for report in reports
        for row in report.rows
    ]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0])
    for row in rows:
        cells = ("; ".join(v) if isinstance(v, list | dict) else v for v in row.values())
        writer.writerow(map(csv_cell, cells))
    return text.getvalue()


def _report(report: Report) -> dict[str, Any]:
    return {
        "source": report.source.label,
        "verdict": report.outcome,
        "score": report.score,
        "complete": report.complete,
        "coverage": report.coverage,
        "formula": report.formula.name,
        "formula_text": str(report.formula),
        "formula_version": MILABENCH_VERSION if report.formula.name == "milabench" else None,
        "penalize_variance": report.formula.penalize_variance,
        "weights": report.weights,
        "n": report.n,
        "failures": report.failures,
        "unfinished": report.unfinished,
        "failure_rate": report.failures / report.n,
        "missing": report.missing,
        "machine": _machine(report),
        "machine_score": report.machine_score,
        "price": report.price,
        "price_per_point": report.price_per_point,
        "workloads": [_workload(report, row) for row in report.rows],
        "faults": [fault.message for fault in report.diagnosis.faults],
        "nodes": [
            {"node": node.node, "verdict": node.verdict, "reasons": list(node.reasons)}
            for node in report.source.run.verdicts
        ],
        "notes": report.source.notes,
    }


def _machine(report: Report) -> dict[str, Any]:
    machine = report.machine
    return {"nodes": machine.nodes, "devices": machine.devices, "installed": machine.installed}


def _answer(answer: Answer, text: str) -> dict[str, Any]:
    upset = answer.upset
    return {
        "text": text,
        "verdict": answer.verdict,
        "best": answer.best and answer.best.source.label,
        "order": [report.source.label for report in answer.order],
        "lead": _ratio(answer.lead),
        "other_weights": upset
        and {
            "winner": upset.rival.source.label,
            "factor": upset.factor if math.isfinite(upset.factor) else None,
            "workloads": upset.workloads,
        },
    }


def _ratio(ratio: Ratio | None) -> dict[str, float] | None:
    return {"ratio": ratio.value, "low": ratio.low, "high": ratio.high} if ratio else None


def _standing(ranking: Ranking, standing: Standing) -> dict[str, Any]:
    report = standing.report
    is_rival = report in ranking.compared and report != ranking.reference
    ratios = ranking.ratios.by_workload(report, ranking.reference, "speed") if is_rival else {}
    return {
        "rank": standing.rank,
        "source": report.source.label,
        "score": standing.score,
        "machine_score": standing.machine_score,
        "complete": report.complete,
        "price": report.price,
        "price_per_point": standing.price_per_point,
        "of_best": {key: answer.shares.get(report) for key, answer in ranking.answers.items()},
        "ratios": {name: _ratio(r) for name, r in ratios.items()},
    }


def _ranking(reports: Sequence[Report], ranking: Ranking) -> dict[str, Any]:
    return {
        "answers": {
            t.criterion: _answer(ranking.answers[t.criterion], t.text) for t in tell(ranking)
        },
        "caveats": caveats(ranking),
        "score": None,
        "complete": all(report.complete for report in reports) and ranking.is_like_for_like,
        "reference": ranking.reference.source.label,
        "ranking": [_standing(ranking, standing) for standing in ranking.standings],
        "shared": ranking.weights,
        "left_out": ranking.left_out,
        "workloads": [_workload(report, row) for report in reports for row in report.rows],
        "reports": [_report(report) for report in reports],
    }


def _workload(report: Report, row: Row, **columns: object) -> dict[str, Any]:
    low, high = row.interval or (None, None)
    return {
        "source": report.source.label,
        "workload": row.name,
        "variant": row.variant,
        "rate": row.rate,
        "low": low,
        "high": high,
        "unit": row.example.unit,
        "n": row.n,
        "failures": row.failures,
        "unfinished": row.unfinished,
        "causes": dict(row.causes),
        "spread": row.spread,
        "memory_bytes": row.memory_bytes,
        "joules_per_item": row.joules_per_item,
        "peak_ratio": row.peak_ratio,
        "scaling_efficiency": row.scaling_efficiency,
        "stability": row.stability,
        "bottlenecks": row.bottlenecks,
        "warnings": row.warnings,
        "weight": report.weights[row.name],
        "points": report.formula.points(row),
        "model": models(row.results),
        "origin": row.example.origin or "trainrate",
        **columns,
        "world_size": row.world_size,
        "mfu": row.mfu,
        "hfu": row.hfu,
    }
