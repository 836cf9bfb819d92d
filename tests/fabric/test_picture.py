"""The heat map of a fabric test, on the pages of `report` and `accept`."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.analysis.fleets import command, fleet
from tests.fabric.findings import (
    fabric_run,
    with_absent,
    with_slow_nic,
    with_slow_uplink,
    with_untested,
)
from tests.support import need
from trainrate.analysis.nodes import judge_nodes
from trainrate_services.cli.commands.accept.page import render_page
from trainrate_services.cli.commands.report.fabric import fabric_maps


def numbered(count):
    return [f"gpu-{number}" for number in range(1, count + 1)]


def tiles(run):
    return fabric_maps(run.results)[0].tiles


def test_each_part_is_drawn_in_its_leaf():
    run = with_slow_nic(with_slow_nic(fabric_run(), "b", "ib1"), "c", "ib0", 1)
    first, second, third = tiles(with_untested(with_slow_uplink(run, "leaf3"), "a"))
    assert (first.title, first.nodes) == ("leaf1", ["a", "b"])
    assert [cell[:3] for cell in first.faults + second.faults] == [(1, 1, "slow"), (0, 0, "cut")]
    assert first.hint(0) == "a: untested, untested"
    assert [(c.kind, c.rows) for c in first.uplinks + third.uplinks] == [("shade0", 2), ("slow", 2)]


def test_the_leaves_of_each_rail_share_a_tile():
    run = with_slow_uplink(fabric_run(numbered(20), 3, per_leaf=10, leaf_per_rail=True), "leaf2-1")
    _, second = tiles(run)
    assert (second.title, second.nodes) == ("leaf2-0 … leaf2-2", numbered(20)[10:])
    assert [cell.kind for cell in second.uplinks] == ["shade0", "slow", "shade0"]


def test_without_a_topology_every_node_is_still_drawn():
    run = fabric_run(numbered(70), per_leaf=0)
    run.results[0].fabric.uplinks.add(nodes=["gpu-9", "gpu-70"], status="slow")
    assert [len(tile.nodes) for tile in tiles(run)] == [32, 32, 4, 2]
    assert tiles(run)[-1].uplinks[0].hint == "uplink of gpu-9 and gpu-70: slow"


def test_both_pages_have_it_and_names_stay_text(tmp_path):
    name = '"><img src=x>'
    run = with_absent(with_slow_nic(fabric_run([name, *"bcd"]), name, "ib1"), "d", "crashed")
    run.verdicts.extend(judge_nodes(run))
    accept = render_page(run, "trainrate accept --ssh --nodes a,b")
    for page in (command(tmp_path, "report", run, "--html", "-")[1], accept):
        assert '<section class="fabric">' in page and "<img" not in page
        assert "1 slow link" in page and "d: crashed. It went wrong." in page
    assert '<pre class="command">trainrate accept --ssh --nodes a,b</pre>' in accept
    assert 'class="fabric"' not in command(tmp_path, "report", fleet(), "--html", "-")[1]


@pytest.mark.e2e
def test_a_fault_among_1024_nodes_shows_on_one_screen(tmp_path):
    need(chromium := shutil.which("chromium"), "Chromium is not installed")
    run = with_slow_nic(fabric_run(numbered(1024), 8, per_leaf=32), "gpu-700", "ib5")
    command(tmp_path, "report", with_slow_uplink(run, "leaf3"), "--html", tmp_path / "page.html")
    assert (tmp_path / "page.html").stat().st_size < 400_000
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1200, "height": 800})
        page.goto((tmp_path / "page.html").as_uri())
        assert page.locator(".leaves figure").count() == 32
        assert page.locator(".leaves").bounding_box()["height"] < 800
        assert page.locator(".ring").bounding_box()["width"] > 15
        assert "gpu-700 ib5" in page.locator(".ring").text_content()
        assert page.locator(".uplink.slow").bounding_box()["height"] > 50
        assert page.locator(".links b").all_inner_texts() == ["leaf3 uplink", "gpu-700 ib5"]
        for width in (1200, 400):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
