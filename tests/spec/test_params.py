import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainrate.errors import UsageError
from trainrate.spec import Preset, Spec, Training, param
from trainrate.spec.spec import all_fields, ineffective, resolve
from trainrate.spec.workload import load_workload


@dataclass(frozen=True, kw_only=True)
class Params:
    size: int = param(8, "", min=1, max=100)
    rate: float = param(0.5, "", min=0)
    tied: bool = param(False, "")
    model: Literal["gru", "lstm"] = param("gru", "")
    peepholes: bool = param(False, "", when={"model": "lstm"})
    layers: tuple[int, ...] = param((4, 2), "", min=1)
    weights: Path | None = param(None, "")
    env: str = param("a", "")

    def __post_init__(self):
        if self.tied and self.size % 2:
            raise ValueError("tied needs an even size.")


SPEC = Spec(
    Params,
    summary="",
    unit="",
    presets={"tiny": Params(size=2), "half": Preset(Params(), Training(precision="fp16"))},
)


@pytest.mark.parametrize(
    ("name", "given", "value"),
    [
        ("size", 64.0, 64),
        ("size", "1e2", 100),
        ("rate", 1, 1.0),
        ("rate", "5e-4", 5e-4),
        ("tied", "True", True),
        ("model", "LSTM", "lstm"),
        ("layers", "8, 4,2", (8, 4, 2)),
        ("layers", [8.0, 4.0], (8, 4)),
        ("layers", 8.0, (8,)),
        ("weights", "a/b", Path("a/b")),
    ],
)
def test_json_and_text_become_typed_values(name, given, value):
    parsed = getattr(resolve(SPEC, "standard", {name: given}).params, name)
    assert (parsed, type(parsed)) == (value, type(value))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sise": 1}, "Did you mean 'size'"),
        ({"size": 1.5}, "size must be a whole number"),
        ({"size": True}, "size must be a whole number"),
        ({"size": 0}, "at least 1"),
        ({"size": 101}, "at most 100"),
        ({"rate": "nan"}, "rate must be a number"),
        ({"model": "lstn"}, "Did you mean 'lstm'"),
        ({"layers": "4,0"}, "at least 1"),
        ({"layers": []}, "whole numbers"),
        ({"tied": True, "size": 3}, "tied needs an even size"),
        ({"precision": "fp4"}, "Unknown precision"),
    ],
)
def test_bad_values_are_refused_by_name(changes, message):
    with pytest.raises(UsageError, match=message):
        resolve(SPEC, "standard", changes)


def test_changes_go_on_top_of_a_preset():
    assert resolve(SPEC, "tiny", {"rate": 2}).params == Params(size=2, rate=2)
    assert resolve(SPEC, "half", {"compile": True}).training == Training(
        precision="fp16", compile=True
    )
    with pytest.raises(UsageError, match="Did you mean 'tiny'"):
        resolve(SPEC, "tinny", {})


def test_a_parameter_that_does_not_apply_gets_a_notice():
    def notices(**changes):
        return ineffective(SPEC, resolve(SPEC, "standard", changes), changes)

    assert notices(peepholes=True) == ["peepholes has no effect unless model is lstm."]
    assert notices(peepholes=True, model="lstm") == []


def test_a_workloads_own_parameter_hides_the_harnesss():
    @dataclass(frozen=True)
    class Own:
        precision: int = param(3, "")

    settings = resolve(Spec(Own, summary="", unit=""), "standard", {"precision": 4})
    assert (settings.params.precision, settings.training.precision) == (4, "fp32")


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.sampled_from(sorted(all_fields(SPEC))), json_values)
def test_any_value_is_refused_or_survives_a_round_trip(name, value):
    try:
        settings = resolve(SPEC, "standard", {name: value})
    except UsageError:
        return
    assert resolve(SPEC, "tiny", json.loads(json.dumps(settings.json()))) == settings


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x = (", "SyntaxError"),
        ("x = 1", "must set SPEC"),
        ("class P: pass\nSPEC = Spec(P, summary='', unit='')", "must be a dataclass"),
        ("@dataclass\nclass P:\n a: int\nSPEC = Spec(P, summary='', unit='')", "needs a default"),
        ("@dataclass\nclass P:\n a: bytes = b''\nSPEC = Spec(P, summary='', unit='')", "the type"),
    ],
)
def test_a_broken_folder_is_explained(tmp_path, body, message):
    imports = "from dataclasses import dataclass\nfrom trainrate.spec import Spec\n"
    (tmp_path / "spec.py").write_text(imports + body)
    with pytest.raises(UsageError, match=r"has no train\.py"):
        load_workload(str(tmp_path))
    (tmp_path / "train.py").touch()
    with pytest.raises(UsageError, match=message):
        load_workload(str(tmp_path))
