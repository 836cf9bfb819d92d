"""Masks credentials before a result is stored or shown, since people forward results.

`mask` takes any text, such as a log; `mask_result` takes every part of a result that may hold one.
"""

import re
from functools import lru_cache

from trainrate.v1.result_pb2 import Result

MASK = "[masked]"
_NAME = r"(?:token|secret|passw(?:or)?d|(?:api|access|secret|private)[_-]?key)"
_VALUE = r"""[^\s"',;&\\]"""
# Each alternative has one group: the prefix to keep.
_SECRETS = re.compile(
    "|".join(
        (
            # Hugging Face, GitHub, GitLab, Slack, OpenAI's style, AWS, and JSON web tokens.
            r"()\b(?:hf_|gh[opsur]_|github_pat_|glpat-|xox[a-z]-|sk-)(?=[\w-]{0,99}?[A-Z0-9])[\w-]{20,}",
            r"()\bA[KS]IA[A-Z0-9]{16}\b",
            r"()\beyJ[\w-]{8,999}\.[\w-]{8,}\.[\w-]*",
            rf"""((?i:{_NAME})\\?["']?[ ]?[=:][ ]?\\?["']?){_VALUE}{{8,}}""",
            rf"(--[\w-]{{0,40}}(?i:{_NAME})[ ]){_VALUE}{{8,}}",
            r"((?:[Bb]earer|Authorization:[ ]Basic)[ ])[\w.~+/=-]{8,}",
            r"(://[^\s/:@]{0,99}:)[^\s/@]{1,999}(?=@)",
        )
    )
)
# Not TOKENIZERS_PARALLELISM, nor InfiniBand's partition key NCCL_IB_PKEY.
_SECRET_VARIABLE = re.compile(
    r"(TOKEN|SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIALS?|(_|API|ACCESS)KEY|_AUTH|_PASS)\d*(_|$)",
    re.I,
)


def mask(text: str) -> str:
    return _SECRETS.sub(lambda found: found[found.lastindex or 0] + MASK, text)


@lru_cache(maxsize=1024)  # a fleet's results repeat the same few
def mask_variable(name: str, value: str) -> str:
    """The value to record for an environment variable."""
    return MASK if value and _SECRET_VARIABLE.search(name) else mask(value)


def mask_result(result: Result) -> None:
    if result.HasField("failure"):
        failure = result.failure
        failure.message, failure.log = mask(failure.message), mask(failure.log)
    if result.warnings:
        result.warnings[:] = [mask(warning) for warning in result.warnings]
    lines = [operator.source for operator in result.profile.operators]
    for line in lines + [sync.source for sync in result.profile.host_syncs]:
        for source in (line, line.library):
            if source.code:
                source.code = mask(source.code)
    if result.HasField("software"):
        environment = result.software.environment
        for name, value in list(environment.items()):
            if (masked := mask_variable(name, value)) != value:
                environment[name] = masked
