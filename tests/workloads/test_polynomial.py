import pytest

from tests.support import parameter_count, train_steps


def test_standard_preset_has_five_coefficients():
    trained = train_steps("polynomial", 1, preset="standard")
    assert parameter_count(trained.models[0]) == 5
    assert trained.items == [256]


def test_finds_the_true_coefficients():
    quality = train_steps("polynomial", 1500, job={"evaluate": True}, lr=0.03).result.quality
    assert quality["coefficient_error"] < 0.1
    assert quality["learned_x4"] == pytest.approx(quality["true_x4"], abs=0.1)
