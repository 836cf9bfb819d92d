"""`--markdown`, `--junit` and `--html`."""

from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.analysis.fleets import WORKLOADS, command, failed, fleet, slowed, uncertain, without
from trainrate.errors import UsageError
from trainrate.v1.result_pb2 import Run
from trainrate_services.cli.commands.accept.summary import summarize
from trainrate_services.cli.main import app
from trainrate_services.cli.summary import Case, Grid, Summary, SummaryFiles
from trainrate_services.cli.summary.formats import to_html, to_junit, to_markdown

HOSTILE = "<script>x</script> | *a* [b](c) `d` @e #1 &amp; ]]> \x00\x1b[31m\ufffe\ud800\n# f"


def cases(xml):
    """What each test case holds: `system-out` if it passed."""
    root = ElementTree.fromstring(xml)
    found = {case.get("name"): case[0].tag for case in root.iter("testcase")}
    for count, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        assert int(root[0].get(count)) == [*found.values()].count(tag)
    return found


def gpu():
    return fleet(devices=1, workloads=WORKLOADS[:4], noise=0)


def filled_with(text):
    table = Grid(["a", "b"], [[text, text]])
    case = Case(text, "fail", [text])
    return Summary("ab", text, "fail", text, {"Base": text}, [table], {"F": [text]}, {}, [case])


@pytest.mark.parametrize(
    ("new", "status", "verdict", "vae"),
    [
        (gpu(), 0, "system-out", "system-out"),
        (slowed(gpu(), 0.1, name="vae"), 1, "failure", "failure"),
        (failed(gpu(), "crashed", name="vae"), 1, "failure", "failure"),
        (without(gpu(), name="vae"), 3, "error", "error"),
        (uncertain(slowed(gpu(), 0.001), 0.3, name="vae"), 0, "system-out", "skipped"),
    ],
)
def test_compare_has_a_case_for_the_verdict_and_each_workload(tmp_path, new, status, verdict, vae):
    junit, markdown = tmp_path / "ci/junit.xml", tmp_path / "ci/comment.md"
    files = ["--junit", junit, "--markdown", markdown, "--json"]
    code, document = command(tmp_path, "compare", gpu(), new, "--fail-below", "3%", *files)
    found = cases(junit.read_bytes())
    assert (code, found["verdict"], found["vae"]) == (status, verdict, vae)
    assert found["gpt"] == "system-out"
    assert markdown.read_text().splitlines()[0].endswith(f"compare: {document['outcome']}")


def test_a_loss_that_is_not_gated_neither_passes_nor_fails(tmp_path):
    junit, page = tmp_path / "junit.xml", tmp_path / "page.html"
    new = slowed(gpu(), 0.1, name="vae")
    assert command(tmp_path, "compare", gpu(), new, "--junit", junit, "--html", page)[0] == 0
    assert cases(junit.read_bytes())["vae"] == "skipped"
    assert "vae is 10.0% slower" in page.read_text()


def test_accept_has_a_case_for_each_node():
    nodes = {"a": "pass", "b": "inconclusive", "c": "fail"}
    run = Run(verdicts=[{"node": n, "verdict": v, "reasons": [f"{v}."]} for n, v in nodes.items()])
    run.verdicts[2].action = "replace"
    summary = summarize(run, 1)
    expected = {"verdict": "failure", "a": "system-out", "b": "error", "c": "failure"}
    assert cases(to_junit(summary)) == expected
    assert "| c | replace |  | fail |" in to_markdown(summary)
    assert cases(to_junit(summarize(Run(), 3))) == {"verdict": "error"}


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.sampled_from([HOSTILE, "> a", "- a", "1. a", "---"]) | st.text(min_size=1))
def test_text_stays_text_in_markdown_and_xml(text):
    summary = filled_with(text)
    assert [*cases(to_junit(summary).encode()).values()].count("failure") == 2
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])

    def structure(summary):
        blocks = parser.parse(to_markdown(summary))
        inline = {child.type for block in blocks for child in block.children or ()}
        tags = [c.content for b in blocks for c in b.children or () if c.type == "html_inline"]
        assert set(tags) <= {"<!-- -->"}
        assert inline <= {"text", "strong_open", "strong_close", "html_inline"}
        return [block.type for block in blocks]

    if any(character.isalnum() or character == "-" for character in text):
        assert structure(summary) == structure(filled_with("plain"))


def test_text_stays_text_in_the_page():
    page = to_html(filled_with(HOSTILE))
    assert "<script" not in page and "&lt;script&gt;" in page
    assert b"\x00" not in page.encode()


def test_a_fleets_comment_fits_a_pull_request():
    summary = filled_with("x")
    summary.findings = {f"part {n}": ["<" * 900] * 99 for n in range(4)}
    assert len(to_markdown(summary)) < 65_536


@pytest.mark.parametrize("words", [["compare", "a", "b"], ["accept"], ["ab", "--base=", "--new="]])
@pytest.mark.parametrize("flag", ["--markdown", "--junit", "--html"])
def test_a_path_that_cannot_be_written_is_refused_first(tmp_path, words, flag):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match=f"no writable folder.*{flag}"):
        CliRunner().invoke(app, [*words, flag, f"{tmp_path}/file/x"], catch_exceptions=False)


def test_two_formats_cannot_share_a_file(tmp_path):
    with pytest.raises(UsageError, match="both name"):
        SummaryFiles.take({"markdown": tmp_path / "a", "junit": tmp_path / "a", "html": None})


@pytest.mark.parametrize(("outcome", "status"), [("pass", 3), ("fail", 1)])
def test_a_write_that_fails_later_hides_no_failure(tmp_path, outcome, status):
    files = SummaryFiles(markdown=tmp_path, junit=tmp_path / "junit.xml")
    assert files.write(Summary("ab", "", outcome, "")) == status
    assert files.junit.exists()
