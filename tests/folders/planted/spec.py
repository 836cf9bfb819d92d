"""A small model with things planted in its step for a profile to find."""

from dataclasses import dataclass

from trainrate.spec import Spec, param


@dataclass(frozen=True, kw_only=True)
class Params:
    plant: str = param(
        "", "Any of loader, item, operator and sleep; raise, die or wrong when profiled"
    )


SPEC = Spec(
    Params, summary="Is slow on request", unit="samples", data=None, learns=None, shardable=True
)
