"""A `Summary` as Markdown for a pull request, as JUnit XML and as one HTML page."""

from collections import Counter
from collections.abc import Iterator, Sequence, Sized
from pathlib import Path
from xml.etree import ElementTree

from trainrate.analysis.findings import shorten
from trainrate_services.cli.escaping import markdown_table, markdown_text, plain
from trainrate_services.cli.summary import Case, Summary

_MARKS = {"pass": "✅", "fail": "❌", "inconclusive": "⚠️"}
# GitHub refuses a comment of over 65,536 characters.
_MOST_ROWS, _MOST_LINES, _LONGEST_LINE, _LONGEST_COMMENT = 60, 20, 500, 65_000
_ELEMENTS = {"fail": "failure", "inconclusive": "error", "skipped": "skipped"}


def to_markdown(summary: Summary) -> str:
    text = "\n\n".join(filter(None, _markdown_blocks(summary)))
    if len(text) > _LONGEST_COMMENT:
        text = text[:_LONGEST_COMMENT].rpartition("\n")[0] + "\n\nThe rest is left out."
    return text + "\n"


def _markdown_blocks(summary: Summary) -> Iterator[str]:
    yield f"### {_MARKS[summary.outcome]} trainrate {summary.command}: {summary.outcome}"
    yield f"**{markdown_text(summary.headline)}**"
    yield _bullets([f"{name}: {value}" for name, value in summary.facts.items() if value])
    for table in summary.tables:
        numeric = [title in table.numeric for title in table.titles]
        yield markdown_table(table.titles, table.rows[:_MOST_ROWS], numeric)
        yield _rest(table.rows, _MOST_ROWS)
    for title, lines in summary.sections.items():
        yield f"#### {markdown_text(title)}"
        yield _bullets(lines[:_MOST_LINES])
        yield _rest(lines, _MOST_LINES)


def _bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {markdown_text(shorten(line, _LONGEST_LINE))}" for line in lines)


def _rest(items: Sized, shown: int) -> str:
    return f"And {len(items) - shown:,} more." if len(items) > shown else ""


def to_junit(summary: Summary) -> str:
    """The first case is the verdict itself, so that the file passes only if the command does."""
    reasons = [line for lines in summary.findings.values() for line in lines]
    cases = [Case("verdict", summary.outcome, [summary.headline, *reasons]), *summary.cases]
    counts, name = Counter(case.outcome for case in cases), f"trainrate.{summary.command}"
    totals = {"name": name, "tests": str(len(cases))}
    totals |= {"failures": str(counts["fail"]), "errors": str(counts["inconclusive"])}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, skipped=str(counts["skipped"]))
    properties = ElementTree.SubElement(suite, "properties")
    for fact, value in summary.facts.items():
        ElementTree.SubElement(properties, "property", name=fact, value=plain(value))
    for case in cases:
        test = ElementTree.SubElement(suite, "testcase", classname=name, name=plain(case.name))
        text = plain("\n".join(case.lines))
        if element := _ELEMENTS.get(case.outcome):
            detail = ElementTree.SubElement(test, element, message=text.partition("\n")[0])
            if case.outcome != "skipped":
                detail.set("type", case.outcome)
        else:
            detail = ElementTree.SubElement(test, "system-out")
        detail.text = text
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document.decode() + "\n"


def to_html(summary: Summary) -> str:
    # It imports matplotlib, which is slow.
    from trainrate_services.cli.commands.report.page import page_templates

    templates = page_templates(Path(__file__).with_name("templates"))
    return templates.get_template("summary.html").render(summary=summary)


FORMATS = {"markdown": to_markdown, "junit": to_junit, "html": to_html}
