"""Names the cause of an exception, and the remedy."""

import re
from importlib.metadata import metadata

from trainrate.errors import JobError
from trainrate.v1.result_pb2 import Failure

OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|cannot allocate memory|bad_alloc|ALLOC_FAILED"
    r"|could not create a primitive$",  # oneDNN's words when its own allocation fails
    re.I,
)
_SHARED_MEMORY = re.compile(r"shared memory|bus error|/torch_\d+.*No space left", re.I | re.S)
_DISK = re.compile(
    r"No space left|Disk quota exceeded|File too large|Read-only file system|No usable temporary"
)
_NO_COMPILER = re.compile(r"InvalidCxxCompiler|No working C\+\+ compiler|find C compiler")
_PEER_GONE = re.compile(
    r"Connection (reset|closed) by|remote process exited|gloo.*Broken pipe", re.I
)
_NOT_IMPLEMENTED = re.compile(r"not (currently )?implemented for|no kernel image is available")


def explain(error: BaseException, workload: str) -> Failure:
    # A loader worker's error arrives wrapped in its traceback, of which the last line matters.
    text = str(error).strip()
    if "Original Traceback" in text:
        text = re.split(r"^[\w.]+: ", text, flags=re.M)[-1]
    if isinstance(error, JobError):
        return Failure(cause=error.cause, message=text)
    summary = f"{type(error).__name__}: {text[:600]}"
    if isinstance(error, ModuleNotFoundError):
        message = f"{error.name or text} is not installed. Run: {_install_command(error, workload)}"
        return Failure(cause="missing_dependency", message=message)
    if _SHARED_MEMORY.search(text):
        message = (
            "/dev/shm is too small for the loader's workers. Give the container more "
            f"(docker run --shm-size 8g), or use fewer workers. {summary}"
        )
        return Failure(cause="out_of_memory", message=message)
    if _DISK.search(text):
        return _write_failure(summary)
    if isinstance(error, MemoryError) or OUT_OF_MEMORY.search(text):
        message = f"Out of memory. Use a smaller batch_size, or batch_size auto. {summary}"
        return Failure(cause="out_of_memory", message=message)
    if _NO_COMPILER.search(summary):
        message = "torch.compile needs a C++ compiler. Run: apt-get install g++"
        return Failure(cause="missing_dependency", message=message)
    if _PEER_GONE.search(text):
        return Failure(cause="lost", message=f"Another rank of the job has gone. {summary}")
    if _NOT_IMPLEMENTED.search(text):
        return Failure(cause="unsupported", message=f"This device cannot do it. {summary}")
    return Failure(cause="crashed", message=summary)


def own_failure(error: Exception) -> Failure:
    """Of a worker or a coordinator, where no workload's code runs."""
    if isinstance(error, JobError):
        return Failure(cause=error.cause, message=str(error))
    if _DISK.search(str(error)):
        return _write_failure(str(error))
    return Failure(cause="crashed", message=f"trainrate itself failed: {error!r}")


def _write_failure(detail: str) -> Failure:
    remedy = "Make room where it keeps checkpoints (--out or --state) and scratch files (TMPDIR)."
    return Failure(cause="write_failed", message=f"It cannot write to the disk. {remedy} {detail}")


def _install_command(error: ModuleNotFoundError, workload: str) -> str:
    extra = workload.replace("_", "-")
    if extra in metadata("trainrate").get_all("Provides-Extra", []):
        return f"pip install 'trainrate[{extra}]'"
    return f"pip install {(error.name or '').partition('.')[0]}".strip()
