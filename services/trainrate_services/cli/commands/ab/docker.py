"""The `docker run` that gives an image this machine's devices, name and user."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from trainrate.errors import UsageError
from trainrate.hardware.nvidia import driver_version
from trainrate_services.cli.commands.ab import SIDE_FORMS

_AMD_DEVICES = (Path("/dev/kfd"), Path("/dev/dri"))
_INHERITED = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def check_image(image: str) -> None:
    """It is never pulled, since a mistyped parameter may look like an image."""
    if not shutil.which("docker"):
        raise UsageError(f"{image} is taken for an image, and docker is missing.\n\n{SIDE_FORMS}")
    done = subprocess.run(["docker", "image", "inspect", image], capture_output=True, text=True)
    if done.returncode:
        raise UsageError(
            f"Docker cannot use the image {image}: {done.stderr.strip()}\n"
            f"If it is missing, run: docker pull {image}\n\n{SIDE_FORMS}"
        )


def docker_run(
    home: Path, workdir: Path, volumes: Iterable[str], variables: Mapping[str, str]
) -> list[str]:
    """Up to the image's name."""
    # DataLoader workers and NCCL need more shared memory than a container has.
    words = ["docker", "run", "--rm", "--init", "--no-healthcheck", "--ipc=host", "--uts=host"]
    words += [f"--user={os.getuid()}:{os.getgid()}", f"--workdir={workdir}"]
    words += [f"--volume={volume}" for volume in volumes]
    if driver_version():
        words.append("--gpus=all")
    if all(path.exists() for path in _AMD_DEVICES):
        words += [f"--device={path}" for path in _AMD_DEVICES]
        words.append(f"--group-add={_AMD_DEVICES[0].stat().st_gid}")
    # The image has no account for this user, from which Python would take its home and name.
    own = {"HOME": str(home), "USER": "trainrate"}
    own |= {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return words + [f"--env={name}={value}" for name, value in {**own, **variables}.items()]
