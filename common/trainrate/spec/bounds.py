"""The bounds that every parameter has, whatever its workload."""

import reprlib

from trainrate.errors import UsageError

#: For a parameter that declares no `min` or no `max` of its own.
LARGEST_NUMBER = 10**15
MOST_NUMBERS = 256
LONGEST_TEXT = 4096
_BRIEF = reprlib.Repr()
_BRIEF.maxlevel, _BRIEF.maxstring = 2, 80


def brief(value: object) -> str:
    """A user's value, short enough for an error."""
    return _BRIEF.repr(value)


def check_text(name: str, text: str) -> None:
    if len(text) > LONGEST_TEXT:
        raise UsageError(f"{name} has {len(text):,} characters. Give {LONGEST_TEXT:,} at most.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UsageError(f"{name} is not valid text: {brief(text)}. Write it in UTF-8.") from None
