"""Reports for people who read text: in a terminal, or as Markdown in a pull request."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trainrate.analysis.ranking import Ranking
from trainrate.analysis.report import Report
from trainrate_services.cli.commands.report import answers, standings, wording
from trainrate_services.cli.commands.report.caveats import caveats
from trainrate_services.cli.commands.report.wording import Table
from trainrate_services.cli.escaping import markdown_table, markdown_text
from trainrate_services.cli.findings import STYLES
from trainrate_services.cli.terminal import make_console, make_table


@dataclass(frozen=True)
class _Heading:
    text: str
    #: Set for the verdict that ends a section.
    outcome: str = ""


_Block = _Heading | Table | list[str]


def print_tables(reports: Sequence[Report], ranking: Ranking | None) -> None:
    console = make_console()
    for number, block in enumerate(_blocks(reports, ranking)):
        if number:
            console.print()
        if isinstance(block, Table):
            table = make_table(block.titles, block.rows)
            for drawn, column in zip(table.columns, block.columns, strict=True):
                drawn.justify = "right" if column.numeric else "left"
            console.print(table)
        elif isinstance(block, list):
            console.print("\n".join(line.replace("\n", "\n  ") for line in block), soft_wrap=True)
        else:
            colour = STYLES.get(block.outcome, "")
            console.print(block.text.replace("\n", " "), style=f"bold {colour}", soft_wrap=True)


def to_markdown(reports: Sequence[Report], ranking: Ranking | None) -> str:
    return "\n\n".join(map(_markdown, _blocks(reports, ranking))) + "\n"


def _markdown(block: _Block) -> str:
    if isinstance(block, _Heading):
        return ("**{}**" if block.outcome else "### {}").format(markdown_text(block.text))
    if isinstance(block, list):
        return "\n".join(f"- {markdown_text(line)}" for line in block)
    return markdown_table(block.titles, block.rows, [column.numeric for column in block.columns])


def _blocks(reports: Sequence[Report], ranking: Ranking | None) -> list[_Block]:
    blocks = [block for report in reports for block in _report_blocks(report, priced=not ranking)]
    if ranking:
        told = answers.tell(ranking)
        # Again at the end, which is what stays on a terminal's screen.
        closing = " ".join(f"{each.question}: {each.headline}." for each in told)
        is_clear = ranking.answers["speed"].best and ranking.is_like_for_like
        ending = _Heading(closing, "pass" if is_clear else "inconclusive")
        blocks = [*_ranking_blocks(ranking, told), *blocks, ending]
    return [block for block in blocks if (block.rows if isinstance(block, Table) else block)]


def _ranking_blocks(ranking: Ranking, told: list[answers.Told]) -> Iterator[_Block]:
    yield [f"{each.question}: {each.text}" for each in told]
    yield caveats(ranking)
    yield _Heading("Whole machines, as a share of the best. The rank is by speed")
    yield standings.machines_table(ranking)
    if ranking.compared:
        yield _Heading(f"Speed against {ranking.reference.source.label}, with its 95% interval")
        yield standings.ratio_table(ranking)


def _report_blocks(report: Report, *, priced: bool) -> Iterator[_Block]:
    yield _Heading(f"{report.source.label}: {wording.hardware(report)}")
    yield wording.workload_table(report)
    yield wording.failure_lines(report)
    yield [f"{row.title}: {line}" for row in report.rows for line in wording.remarks(row)]
    yield wording.notes(report)
    yield list(wording.score_lines(report, priced=priced))
    yield wording.cause_line(report) + wording.findings(report)
    yield _Heading(": ".join(filter(None, wording.headline(report))), report.outcome)
