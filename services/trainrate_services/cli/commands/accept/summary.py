"""An acceptance test's verdicts, for CI."""

from trainrate.analysis.findings import Outcome, counted, outcome
from trainrate.v1.result_pb2 import NodeVerdict, Run
from trainrate_services.cli.summary import Case, Grid, Summary

_WORST_FIRST = ("fail", "inconclusive", "pass")


def summarize(run: Run, status: int) -> Summary:
    """`status` is the exit status, which also knows of unfinished work."""
    nodes = sorted(run.verdicts, key=lambda node: _WORST_FIRST.index(_outcome(node)))
    passed = sum(node.verdict == "pass" for node in nodes)
    headline = f"{passed:,} of {counted(len(nodes), 'node')} passed."
    rows = [[node.node, node.action, ", ".join(node.basis), node.verdict] for node in nodes]

    def reasons(verdict: Outcome) -> list[str]:
        own = (node for node in nodes if _outcome(node) == verdict)
        return [
            f"{node.node}: {reason.removeprefix(f'{node.node}: ')}"
            for node in own
            for reason in node.reasons
        ]

    return Summary(
        "accept",
        f"Acceptance of {counted(len(nodes), 'node')}",
        outcome(failed=status == 1, doubted=status),
        headline if nodes else "The nodes were not judged.",
        facts={"Run": run.run_id},
        tables=[Grid(["node", "action", "speed held against", "verdict"], rows)] if nodes else [],
        findings={"Failed": reasons("fail"), "Inconclusive": reasons("inconclusive")},
        details={"Passed": reasons("pass")},
        cases=list(map(_case, nodes)),
    )


def _outcome(node: NodeVerdict) -> Outcome:
    return outcome(failed=node.verdict == "fail", doubted=node.verdict != "pass")


def _case(node: NodeVerdict) -> Case:
    action = [] if node.action in ("", "none") else [f"Action: {node.action}"]
    return Case(node.node, _outcome(node), [*node.reasons, *action])
