"""Lends trainrate, and the packages that it lacks, to an environment that has only its torch."""

import json
import re
from collections.abc import Collection, Iterator
from importlib.metadata import distribution, distributions
from pathlib import Path
from urllib.parse import unquote

import trainrate
import trainrate_services

# These are built for one torch, and would break or change another.
_OF_TORCH = re.compile(r"torch|.*triton|cuda-|nvidia-(?!ml-py)|xformers|flash-attn")
# The generated code refuses older ones, and no rate depends on them.
_ALWAYS = re.compile(r"protobuf|grpcio")


def lend(folder: Path, present: Collection[str], root: Path) -> set[Path]:
    """Fills a folder for PYTHONPATH with links, and returns the folders that they lead into.

    The borrower sees this machine's files under `root`.
    """
    folder.mkdir()
    lent = {path.name: path.resolve() for path in _lacking(present)}
    for name, path in lent.items():
        (folder / name).symlink_to(root / path.relative_to("/"))
    return {path.parent for path in lent.values()}


def _lacking(present: Collection[str]) -> Iterator[Path]:
    for each in reversed(list(distributions())):
        name = re.sub(r"[-_.]+", "-", each.metadata["Name"] or "").lower()
        if _ALWAYS.match(name) or not (name in present or _OF_TORCH.match(name)):
            tops = {file.parts[0] for file in each.files or ()} - {"..", "__pycache__"}
            yield from (Path(str(each.locate_file(top))) for top in tops)
    # An editable install lists neither.
    yield from (Path(package.__path__[0]) for package in (trainrate, trainrate_services))


def own_source() -> str:
    """What to give pip for this trainrate."""
    origin = json.loads(distribution("trainrate").read_text("direct_url.json") or "{}")
    if "url" not in origin:
        return "TRAINRATE_CHECKOUT_OR_WHEEL"
    if vcs := origin.get("vcs_info"):
        return f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return unquote(origin["url"]).removeprefix("file://")
