import os

import pynvml
import pytest

from tests.processes import run_json, trainrate

pytestmark = pytest.mark.gpu


def last_device():
    """The UUID of the last GPU or, if that is split, of its first MIG instance."""
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(pynvml.nvmlDeviceGetCount() - 1)
    try:
        return pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, 0))
    except pynvml.NVMLError:
        return pynvml.nvmlDeviceGetUUID(handle)
    finally:
        pynvml.nvmlShutdown()


def test_a_uuid_chooses_the_device_and_its_telemetry(tmp_path):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": (uuid := last_device())}
    (result,) = run_json(tmp_path, "vae", "--duration", 3, env=environment)["results"]
    assert result["device"] == "cuda:0" and result["telemetry"]["devices"]
    assert result["devices"][0]["uuid"].partition("-")[2] == uuid.partition("-")[2]


def test_an_empty_list_hides_every_gpu():
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = trainrate("run", "vae", "--device", "cuda", "--dry-run", env=environment)
    assert done.returncode == 2 and "no cuda device" in done.stderr
