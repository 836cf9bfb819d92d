import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from trainrate.analysis.peers import median, peer_gaps, rank, weighted_median

CELLS = st.one_of(st.just(np.nan), st.integers(-3, 3).map(float), st.floats(-5, 5))
TABLES = (
    st.integers(1, 4)
    .flatmap(
        lambda width: st.lists(
            st.lists(CELLS, min_size=width, max_size=width), min_size=1, max_size=6
        )
    )
    .map(np.array)
)
quickly = settings(max_examples=60, deadline=None, derandomize=True)


@quickly
@given(TABLES)
def test_gaps_and_medians_equal_the_plain_computation(table):
    def plain_median(values):
        return np.nan if np.isnan(values).all() else np.nanmedian(values)

    expected = [
        [
            level - plain_median(np.delete(table[:, column], row))
            for column, level in enumerate(levels)
        ]
        for row, levels in enumerate(table)
    ]
    np.testing.assert_allclose(peer_gaps(table), expected, atol=1e-12)
    np.testing.assert_allclose(median(table), list(map(plain_median, table)), atol=1e-12)


def test_a_heavy_weight_draws_the_median():
    assert weighted_median(np.array([1.0, 2, 9, np.nan]), np.array([1.0, 1, 3, 50])) == 9


@quickly
@given(TABLES)
def test_no_table_clears_a_slow_row_or_one_without_peers(table):
    gaps = peer_gaps(table)
    probes, limits = np.zeros(table.shape[1], bool), np.full(len(table), 0.02)
    with np.errstate(all="raise", under="ignore"):
        standings = rank(gaps, np.zeros_like(table), probes, probes, limits)
    for standing in standings:
        assert not (standing.cleared and (standing.slow or standing.compared < 3))
        assert not standing.slow or (standing.gap < 0 and standing.columns)
