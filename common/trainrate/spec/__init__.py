"""The public API for a workload's spec.py. Its submodules are private, and none imports torch."""

from trainrate.spec.params import param
from trainrate.spec.spec import Goal, Launch, Preset, Spec
from trainrate.spec.training import Training

__all__ = ["Goal", "Launch", "Preset", "Spec", "Training", "param"]
