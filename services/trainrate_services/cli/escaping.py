"""Keeps users' text from being read as a terminal escape, a formula or markup."""

import re
from collections.abc import Iterable, Sequence

# ANSI colour and cursor sequences whole; then C0 and C1 controls, Unicode's line separators and
# bidirectional overrides, and what UTF-8 or XML cannot hold.
_CONTROLS = re.compile(
    r"\x1b\[[0-9;]*[A-Za-z]"
    r"|[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def plain(text: str) -> str:
    """With a space for each control character but the newline. Apply it to all that is printed."""
    return _CONTROLS.sub(" ", text)


def csv_cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    text = plain(value)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@")) else text


def markdown_text(text: str) -> str:
    """On one line, with no tag, link, mention, formula or table cell of its own."""
    line = " ".join(plain(text).split())
    escaped = re.sub(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)
    # What would begin a quote, a list or a rule.
    escaped = re.sub(r"^(?=>|[-+] |-[- ]*$)|^\d+(?=[.)] )", r"\g<0>\\", escaped)
    # The empty comment keeps GitHub from notifying whoever has that name.
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace("@", "@<!-- -->")


def markdown_table(
    titles: Sequence[str], rows: Iterable[Sequence[str]], numeric: Iterable[bool]
) -> str:
    header, *body = ([*map(markdown_text, row)] for row in (titles, *rows))
    rule = ["--:" if is_numeric else "---" for is_numeric in numeric]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))
