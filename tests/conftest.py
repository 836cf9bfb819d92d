import gc
import os


def pytest_collection():
    """Collecting imports millions of objects that stay, which the collector need never scan."""
    gc.disable()


def pytest_collection_finish(session):
    gc.freeze()
    gc.enable()
    # All but the GPU tests measure the CPU, whatever GPUs this machine has.
    if not any(item.get_closest_marker("gpu") for item in session.items):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
