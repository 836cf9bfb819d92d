"""MFU and HFU: achieved FLOP/s over the devices' peak, without and with recomputation."""

from collections.abc import Sequence

from trainrate.hardware.peaks import peak_flops
from trainrate.results.place import Place
from trainrate.v1.result_pb2 import Result


def add_peaks(results: Sequence[Result]) -> None:
    """Without a datasheet figure, the peak is a compute probe's rate on the same device."""
    ceilings = {
        (Place.of(result).devices, _precision(result)): result.rate.value
        for result in sorted(results, key=lambda result: result.rate.value)
        if result.kind == "compute_probe" and result.unit == "FLOP" and result.HasField("rate")
    }
    for result in results:
        efficiency, precision = result.efficiency, _precision(result)
        if not (efficiency.flops_per_item and result.rate.value) or efficiency.peak_source:
            continue
        known = [peak_flops(device.model, precision) for device in result.devices]
        measured = [ceilings.get(((device,), precision)) for device in Place.of(result).devices]
        for source, peaks in (("datasheet", known), ("measured", measured)):
            if peaks and all(peaks) and (source, result.kind) != ("measured", "compute_probe"):
                efficiency.peak_source = source
                efficiency.peak_flops = peak = sum(filter(None, peaks))
                efficiency.peak_ratio = result.rate.value * efficiency.flops_per_item / peak
                add_utilization(result)
                break


def add_utilization(result: Result) -> None:
    """From `peak_ratio`. Earlier releases did not count the recomputation apart."""
    efficiency = result.efficiency
    efficiency.hfu = efficiency.peak_ratio
    if efficiency.model_flops_per_item and efficiency.flops_per_item:
        share = efficiency.model_flops_per_item / efficiency.flops_per_item
        efficiency.mfu = efficiency.hfu * share
    elif utilization_name(result) == "MFU":
        efficiency.mfu = efficiency.hfu


def utilization_name(result: Result) -> str:
    """What its `peak_ratio` is. The FLOP count includes recomputed activations."""
    recomputes = result.params.fields.get("activation_checkpointing")
    return "HFU" if recomputes and recomputes.bool_value else "MFU"


def _precision(result: Result) -> str:
    """Empty unless the harness's `precision` alone sets the dtype."""
    params = result.params.fields
    if "precision" not in params or (
        "dtype" in params and params["dtype"].string_value != "float32"
    ):
        return ""
    return params["precision"].string_value
