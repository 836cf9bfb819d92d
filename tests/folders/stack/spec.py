"""Residual blocks between tied layers, built on the meta device, with no randomness in a step."""

from dataclasses import dataclass

from trainrate.spec import Goal, Spec, param


@dataclass(frozen=True, kw_only=True)
class Params:
    batch_size: int = param(8, "Samples per step", min=1)
    lr: float = param(0.05, "AdamW step size", min=0)


SPEC = Spec(
    Params,
    summary="A small stack",
    unit="samples",
    data=None,
    quality=Goal("error"),
    shardable=True,
)
