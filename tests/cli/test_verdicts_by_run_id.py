import json
from contextlib import closing

from tests.analysis.fleets import fleet, slowed
from tests.processes import serve, trainrate
from trainrate_services.coordinator.store import Store


def test_compare_and_diagnose_read_runs_from_a_coordinator(tmp_path):
    with closing(Store(tmp_path / "results.db")) as store:
        for run_id, run in (("before", fleet()), ("after", slowed(fleet(), 0.1, index=6))):
            run.run_id = run_id
            store.add(run, [])
            store.finish(run)
    with serve("coordinator", tmp_path) as server:
        remote = ("--target", server.address, "--json")
        compared = trainrate("compare", "before", "after", "--fail-below", "3%", *remote)
        diagnosed = trainrate("diagnose", "after", *remote)
    assert (compared.returncode, diagnosed.returncode) == (1, 1), compared.stderr + diagnosed.stderr
    assert [found["device"] for found in json.loads(compared.stdout)["regressions"]] == ["cuda:6"]
    assert [found["index"] for found in json.loads(diagnosed.stdout)["slow_devices"]] == [6]
