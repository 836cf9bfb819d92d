"""The file that `serve coordinator --kubernetes` reads. The Helm chart writes it."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
import yaml
from lightkube.models.core_v1 import PodTemplateSpec

from trainrate.data.files import read_text
from trainrate.errors import UsageError

Seconds = Annotated[int, msgspec.Meta(ge=1)]


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The chart's values.yaml explains those that are not explained here."""

    namespace: str
    #: The ConfigMap that owns the Jobs. Its name also tells them from another coordinator's.
    owner: str
    resource: str
    #: Stated, because a resource's name does not say what torch will find in the pod.
    device: Literal["cuda", "xpu", "cpu"]
    label_nodes: bool
    queue: str
    queue_seconds: Seconds
    start_seconds: Seconds
    patience_seconds: Seconds
    abandon_seconds: Seconds
    #: Its first container is the worker, with `{workload}` in the name of its image.
    pod: PodTemplateSpec

    def __post_init__(self) -> None:
        if self.device != "cpu" and not self.resource:
            raise ValueError(f"device {self.device} needs a resource, such as nvidia.com/gpu")
        containers = self.pod.spec.containers if self.pod.spec else []
        if not containers or "{workload}" not in (containers[0].image or ""):
            raise ValueError("the pod's first container needs {workload} in its image")


def read_settings(path: Path) -> Settings:
    try:
        return msgspec.convert(yaml.safe_load(read_text(path)), Settings)
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        raise UsageError(
            f"{path}: {error}. Start from the kubernetes.yaml in the Helm chart's ConfigMap."
        ) from None
