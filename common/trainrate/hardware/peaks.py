"""Peak dense FLOP/s of GPUs, from their datasheets."""

from trainrate.hardware.models import model_of

# TFLOP/s in fp32, tf32, bf16 or fp16, and fp8.
_PEAKS: dict[tuple[str, ...], tuple[float | None, float | None, float, float | None]] = {
    ("V100 SXM2",): (15.7, None, 125, None),
    ("V100 PCIe",): (14, None, 112, None),
    ("A100 PCIe 40GB", "A100 PCIe 80GB", "A100 SXM 40GB", "A100 SXM 80GB"): (19.5, 156, 312, None),
    ("L40S",): (91.6, 183, 362, 733),
    ("H100 SXM", "H200"): (67, 494.5, 989, 1979),
    ("H100 PCIe",): (51, 378, 756, 1513),
    ("H100 NVL",): (None, None, 835, None),
    ("B200",): (None, None, 2250, 4500),
    ("GB200",): (None, None, 2500, 5000),
    ("MI300X",): (163.4, 653.7, 1307.4, 2610),
}
_COLUMNS = {"fp32": 0, "tf32": 1, "bf16": 2, "fp16": 2, "fp8": 3}


def peak_flops(product_name: str, precision: str) -> float | None:
    for models, peaks in _PEAKS.items():
        if model_of(product_name) in models and precision in _COLUMNS:
            peak = peaks[_COLUMNS[precision]]
            return peak and peak * 1e12
    return None
