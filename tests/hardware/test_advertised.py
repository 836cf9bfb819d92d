import pytest

from trainrate.hardware.advertised import advertised_gpus


@pytest.mark.parametrize(
    ("label", "architecture", "gibibytes"),
    [
        ("h100", "sm_90", 79),
        ("nvidia_h100_80gb_hbm3", "sm_90", 79),
        ("NVIDIA-A100-SXM4-80GB", "sm_80", 79),
        ("nvidia-tesla-a100", "sm_80", 39),
        ("NVIDIA-A10G", "sm_86", 22),
        ("nvidia-l4", "sm_89", 21),
        ("AMD_Instinct_MI300X_OAM", "gfx942", 191),
        ("", "", 0),
        ("volta", "", 0),
        ("nvidia_a100_3g.40gb", "", 0),
        ("A100-SXM4-80GB-MIG-7g.80gb", "", 0),
        ("NVIDIA-L40S-12Q", "", 0),
    ],
)
def test_a_label_gives_the_least_that_its_model_has_or_nothing(label, architecture, gibibytes):
    found = [(g.name, g.architecture, g.memory_bytes) for g in advertised_gpus("cuda", 2, label)]
    assert found == [(name, architecture, gibibytes * 2**30) for name in ("cuda:0", "cuda:1")]
