"""What a workload's spec.py uses. Nothing here imports torch."""

from trainrate.spec.params import param
from trainrate.spec.spec import Goal, Preset, Spec
from trainrate.spec.training import Training

__all__ = ["Goal", "Preset", "Spec", "Training", "param"]
