"""The environment variables of a process that runs torch."""

import os
from collections.abc import Mapping

# The user's own values win, and the result records them.
CHILD_ENVIRONMENT = {
    # By default glibc hands large blocks back to the kernel, and a CPU step then spends up to half
    # of its time faulting them in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**31),
    # Otherwise torch 2.14 compiles some eager operators with Triton, which needs gcc and Python.h.
    "TORCH_DISABLE_NATIVE_JIT": "1",
}
_SPEED_VARIABLES = (
    *("MALLOC_", "OMP_", "MKL_", "KMP_", "ONEDNN_", "NCCL_", "GLOO_", "CUBLAS_", "CUDNN_"),
    *("CUDA_VISIBLE_DEVICES", "CUDA_LAUNCH_BLOCKING", "NVIDIA_TF32_OVERRIDE", "LD_PRELOAD"),
    *("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"),
    "TORCH_DISABLE_NATIVE_JIT",
)


def speed_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Those that are known to change speed."""
    return {name: value for name, value in environment.items() if name.startswith(_SPEED_VARIABLES)}


def inherited_environment() -> dict[str, str]:
    """Without the servers' secrets, since a child runs users' code and its output is stored."""
    secret = ("TRAINRATE_TOKEN", "TRAINRATE_TLS_")
    return {name: value for name, value in os.environ.items() if not name.startswith(secret)}
