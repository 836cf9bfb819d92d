"""A user's workload that fails with its TRAINRATE_ variables in the message."""

from dataclasses import dataclass

from trainrate.spec import Spec


@dataclass(frozen=True, kw_only=True)
class Params:
    pass


SPEC = Spec(
    Params, summary="Shows its settings", unit="steps", data=None, training=None, learns=None
)
