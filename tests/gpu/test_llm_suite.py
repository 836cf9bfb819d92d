import pytest

from tests.gpu.acceptance import name_of
from tests.processes import run_json
from trainrate_services.suites import builtin_suite

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(1800)]


def test_every_entry_fits_the_memory_and_has_a_rate_or_a_notice(gpus, tmp_path):
    arguments = ["--suite=llm", f"--device={','.join(gpus)}", "--duration=3"]
    run = run_json(tmp_path, *arguments)
    measured = {result["name"] for result in run["results"]}
    assert "dense" in measured
    for name in map(name_of, builtin_suite("llm").workloads):
        assert name in measured or any(n.startswith(f"{name} was left out") for n in run["notices"])
    for result in run["results"]:
        efficiency = result.get("efficiency", {})
        assert result["preset"] != "tiny" and result["rate"]["value"] > 0
        assert efficiency.get("mfu", 0) <= efficiency.get("hfu", 0) < 1
