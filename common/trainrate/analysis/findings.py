"""What `compare` and `diagnose` find, and the words that they share."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Outcome = Literal["pass", "fail", "inconclusive"]
EXIT_STATUS: dict[str, int] = {"pass": 0, "fail": 1, "inconclusive": 3}


@dataclass(frozen=True, kw_only=True)
class Finding:
    #: Several are joined by commas; empty if it concerns the whole run.
    node: str = ""
    #: Empty if it concerns the whole node.
    device: str = ""
    #: Whole sentences, which make sense alone.
    message: str


def outcome(*, failed: object, doubted: object) -> Outcome:
    return "fail" if failed else "inconclusive" if doubted else "pass"


def listing(names: Iterable[str], most: int = 6) -> str:
    """Such as "a, b and c", or "a, b and 7 more"."""
    shown = list(dict.fromkeys(names))
    if len(shown) > most:
        shown[most - 1 :] = [f"{len(shown) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def whereabouts(node: str, device: str) -> str:
    """Short, even for a job across a thousand nodes."""
    if "," in node:
        return listing(node.split(","), 4)
    return f"{node} {device}".strip()
