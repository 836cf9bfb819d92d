import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainrate.errors import UsageError
from trainrate_services.suites import read_suite

SUITE = """\
repeat: 2
options: {duration: 30}
workloads:
  - vae
  - workload: word_lm
    name: große
    weight: 0.5
    params: {lr: 1e-3, tied: yes}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_suite_file_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "a.yaml").write_text(SUITE, encoding, newline=newline)
    suite, notices = read_suite(tmp_path / "a.yaml")
    assert (suite.repeat, suite.options.duration, notices) == (2, 30, [])
    assert [(e.workload, e.name) for e in suite.workloads] == [("vae", ""), ("word_lm", "große")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "a list under `workloads:`"),
        ("workloads: [vae\nrepeat: 2", "line 2: not YAML"),
        ("workloads: [{workload: vae, wieght: 1}]", "Did you mean 'weight'"),
        ("workloads: [vae]\noptions: {duraton: 1}", "Did you mean 'duration'"),
        ("workloads: [vae]\nrepeat: often", "repeat"),
        ("workloads: [3]", "Expected keys and values"),
        ("workloads: !!python/object/apply:os.getcwd []", "not YAML"),
        ('{"a": {"experiment": "my.module:main"}}', "not one of the 2020 suite's experiments"),
    ],
)
def test_a_broken_suite_names_its_file_and_its_fault(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(UsageError, match=f"a.yaml.*{message}"):
        read_suite(tmp_path / "a.yaml")


keys = st.sampled_from(
    [
        "workloads",
        "workload",
        "params",
        "options",
        "repeat",
        "experiment",
        "arguments",
        "*",
        "partition_scheme",
        "type",
        "devices",
    ]
)
documents = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(["vae", "milarun.models.vae:main"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(documents | st.fixed_dictionaries({"workloads": st.lists(documents, max_size=2)}))
def test_any_document_is_a_suite_or_a_clear_error(tmp_path_factory, document):
    path = tmp_path_factory.getbasetemp() / "any.json"
    path.write_text(json.dumps(document))
    try:
        assert read_suite(path)[0].IsInitialized()
    except UsageError as error:
        assert "any.json" in str(error)
