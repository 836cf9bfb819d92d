"""What NVML knows and torch does not."""

import pynvml


def driver_version() -> str:
    """The NVIDIA driver's version; empty without one."""
    try:
        pynvml.nvmlInit()
        try:
            return str(pynvml.nvmlSystemGetDriverVersion())
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return ""
