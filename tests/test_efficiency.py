import pytest

from trainrate.hardware.peaks import peak_flops
from trainrate.results.efficiency import add_peaks, utilization_name
from trainrate.results.runs import to_struct
from trainrate.results.upgrade import upgrade_result
from trainrate.v1.result_pb2 import Device, Efficiency, Rate, Result


def result(model, rate, *, workload="gpt", flops=1e9, precision="bf16", device="cuda:0"):
    made = Result(
        workload=workload,
        unit="FLOP" if workload == "matmul" else "tokens",
        device=device,
        devices=[Device(name=name, model=model) for name in device.split(",")],
        params=to_struct({"precision": precision}),
        rate=Rate(value=rate),
        efficiency=Efficiency(flops_per_item=flops),
    )
    return upgrade_result(made)


@pytest.mark.parametrize(
    ("model", "precision", "peak"),
    [
        ("NVIDIA H100 80GB HBM3", "bf16", 989e12),
        ("NVIDIA H100 80GB HBM3", "fp8", 1979e12),
        ("NVIDIA A100 80GB PCIe", "fp8", None),
        ("NVIDIA H100 PCIe", "tf32", 378e12),
        ("NVIDIA A100 80GB PCIe", "fp32", 19.5e12),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "bf16", None),
        ("NVIDIA H200 NVL", "bf16", None),
        ("NVIDIA L40", "bf16", None),
        ("Tesla V100-SXM2-32GB", "tf32", None),
    ],
)
def test_only_a_known_model_has_a_peak(model, precision, peak):
    assert peak_flops(model, precision) == peak


def test_a_process_groups_peak_is_that_of_all_its_devices():
    add_peaks([group := result("NVIDIA L40S", 362e3, device="cuda:0,cuda:1")])
    assert (group.efficiency.peak_source, group.efficiency.peak_ratio) == ("datasheet", 0.5)


def test_an_unknown_gpu_is_compared_with_its_own_matmul_or_nothing():
    matmul = result("Future", 4e12, workload="matmul", flops=1)
    same = result("Future", 1000)
    others = [result("Future", 1000, precision="fp32"), result("Future", 1000, device="cuda:1")]
    add_peaks([same, matmul, *others])
    assert (same.efficiency.peak_source, same.efficiency.peak_ratio) == ("measured", 0.25)
    assert not any(each.efficiency.HasField("peak_ratio") for each in [matmul, *others])


def test_a_compute_probe_is_known_by_its_kind_and_not_by_its_name():
    probe, trained = result("Future", 4e12, workload="matmul", flops=1), result("Future", 1000)
    probe.workload = "my_gemm"
    add_peaks([probe, trained])
    assert trained.efficiency.peak_ratio == 0.25


def test_recomputed_activations_make_it_hfu():
    checkpointed = result("Future", 1)
    checkpointed.params["activation_checkpointing"] = True
    assert [*map(utilization_name, (result("Future", 1), checkpointed))] == ["MFU", "HFU"]


def test_an_earlier_releases_ratio_is_mfu_only_if_nothing_was_recomputed():
    plain, checkpointed = results = result("Future", 1), result("Future", 1)
    checkpointed.params["activation_checkpointing"] = True
    for each in results:
        each.efficiency.peak_ratio = 0.4
        assert upgrade_result(each).efficiency.hfu == 0.4
    assert plain.efficiency.mfu == 0.4 and not checkpointed.efficiency.HasField("mfu")
