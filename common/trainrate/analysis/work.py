"""Says whether two results measured the same work, and in what they differ."""

import json
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from google.protobuf.struct_pb2 import ListValue, Struct

from trainrate.v1.result_pb2 import Result


@dataclass(frozen=True)
class Difference:
    #: `workload`, `origin`, `revision`, `unit`, `data`, or a parameter such as `precision`.
    what: str
    first: str
    second: str

    def __str__(self) -> str:
        return f"{self.what} {self.first} → {self.second}"


def work_name(result: Result) -> str:
    """The name in tables and weights. Each step of a progression has its own: `scaling.4`."""
    name = result.name or result.workload
    if result.placement == "progression":
        return f"{name}.{result.device.count(',') + 1}"
    return name


def work_key(result: Result) -> Hashable:
    """Equal for results of the same name that did the same work. Quick enough for a fleet."""
    parameters = result.params.SerializeToString(deterministic=True)
    return work_name(result), *_facts(result).values(), parameters


def differences(first: Result, second: Result) -> list[Difference]:
    """Empty for the same work. Pass results that succeeded: a failed one may not know its data."""
    one, other = _facts(first), _facts(second)
    # Two tools name parameters differently, and a milarun summary records none.
    if first.origin == second.origin and not (
        first.origin and not (first.params.fields and second.params.fields)
    ):
        one, other = _parameters(first) | one, _parameters(second) | other
    found = [
        Difference(what, one.get(what, "unset"), other.get(what, "unset"))
        for what in one | other
        if one.get(what) != other.get(what)
    ]
    return sorted(found, key=lambda difference: difference.what)


def _facts(result: Result) -> dict[str, str]:
    data = result.data
    # Real data is known by its fingerprint, wherever it lies. Synthetic data changes with the
    # seed, which changes no step's cost.
    real = data.source != "synthetic" and data.fingerprint
    return {
        "workload": result.workload,
        "origin": result.origin or "trainrate",
        "revision": str(result.revision),
        "unit": result.unit,
        "data": data.fingerprint if real else data.source or "unknown",
    }


def _parameters(result: Result) -> dict[str, str]:
    facts = _facts(result)
    return {
        f"params.{name}" if name in facts else name: _spell(value)
        for name, value in result.params.items()
    }


def _spell(value: Any) -> str:
    if isinstance(value, ListValue):
        return ",".join(map(_spell, value.items()))
    if isinstance(value, Struct):
        return ",".join(f"{key}={_spell(item)}" for key, item in sorted(value.items()))
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")
