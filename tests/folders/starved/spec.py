"""A small model whose batches are slow to come."""

from dataclasses import dataclass

from trainrate.spec import Spec, param


@dataclass(frozen=True, kw_only=True)
class Params:
    read_seconds: float = param(0.02, "How long the loader's worker takes for a sample", min=0)


SPEC = Spec(Params, summary="Waits for its loader", unit="samples", data=None, learns=None)
