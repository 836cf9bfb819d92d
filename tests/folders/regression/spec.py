"""The smallest real training, with no randomness in a step."""

from dataclasses import dataclass

from trainrate.spec import Goal, Spec, param


@dataclass(frozen=True, kw_only=True)
class Params:
    batch_size: int = param(8, "Samples per step", min=1)
    lr: float = param(0.05, "SGD step size", min=0)


SPEC = Spec(Params, summary="A small MLP", unit="samples", data=None, quality=Goal("error"))
