"""A job whose process starts in a tenth of the time, for what concerns the services alone.

It is a real child of a real worker, with the real timer. Only the harness, which imports torch, is
replaced by the one in train.py.
"""

import sys
from dataclasses import dataclass

from trainrate.spec import Spec, param

from . import train

sys.modules["trainrate.training.measurement"] = train


@dataclass(frozen=True, kw_only=True)
class Params:
    step_seconds: float = param(0.01, "Length of a step", min=0)


SPEC = Spec(Params, summary="Sleeps", unit="steps", data=None, training=None, learns=None)
