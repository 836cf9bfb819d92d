import asyncio
import resource

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.processes import TROUBLED, run_json
from trainrate_services.worker.batch_size import RESOLUTION, largest_fitting


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 4096), st.integers(1, 10**6))
def test_the_search_ends_close_below_the_largest_that_fits(largest, first, limit):
    tried = []

    async def fits(size):
        tried.append(size)
        return size <= largest

    found = asyncio.run(largest_fitting(fits, first, limit))
    best = min(largest, limit)
    assert best - max(0, best * RESOLUTION) <= found <= best
    assert len(set(tried)) == len(tried) <= 27


def test_auto_finds_what_fits_in_real_memory_and_records_it(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # every thread takes memory of its own

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (5 * 2**30, 5 * 2**30))

    # A step asks for a gibibyte for each item, and torch itself takes a part of one or two.
    arguments = [TROUBLED, "--device", "cpu", "--max-count", 2, "--item-mebibytes", 1024]
    run = run_json(tmp_path, *arguments, "--batch-size", "auto", preexec_fn=limit_memory)
    (result,) = run["results"]
    assert result["auto_batch_size"] and result["params"]["batch_size"] in (3, 4)
