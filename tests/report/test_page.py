"""The HTML page, in a real Chromium."""

import json
import re
import shutil
import statistics

import pytest
from playwright.sync_api import sync_playwright

from tests.report.support import fleet, machine, peer, report, result, save, traced_run, traces
from tests.support import need

NAMES = ["<script>document.title='ran'</script>", "=1+1", r"$\frac{$", '"><img src=x>']


def test_names_are_escaped(tmp_path):
    results = [result(name, 10, gpu=gpu, node=NAMES[0]) for name in NAMES for gpu in (0, 1)]
    page = report(save(tmp_path, results), "--html", "-").out
    assert "&lt;script&gt;" in page
    assert "<script" not in page and "<img" not in page
    assert page.count("<svg") == len(NAMES)


@pytest.fixture(scope="module")
def browser():
    need(chromium := shutil.which("chromium"), "Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report, and holds the page to loading nothing else and to raising no error."""
    opened, requests, errors, file = [], [], [], tmp_path / "page.html"
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))

    def open_report(*arguments):
        report(*arguments, "--html", file)
        page.goto(file.as_uri())
        opened.append(file.as_uri())  # a test without its samples skips before this
        return page

    yield open_report
    page.close()
    assert (requests, errors) == (opened, [])


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def brightness(page, selector, style):
    colour = page.locator(selector).first.evaluate(f"node => getComputedStyle(node).{style}")
    return sum(map(int, colour.removeprefix("rgb(").removesuffix(")").split(","))) / 3


@pytest.mark.e2e
def test_one_device_in_light_and_dark(show, tmp_path):
    page = show(save(tmp_path / "run", [result("vae", 1234)]), "--price", 2468)
    assert page.locator("section").first.get_attribute("class") == "verdict pass"
    assert page.locator(".tiles dd").first.inner_text().startswith("1234.00")
    assert "2.00" in page.locator(".tiles dd").last.inner_text()
    assert page.locator(".heat").count() == 0
    for part in (".warmup", ".interval"):
        box = page.locator(f".rate svg {part}").first.bounding_box()
        assert box["width"] > 10 and box["height"] > 10
    assert page.locator(".rate svg text", has_text="loss").is_visible()
    for scheme, sign in (("light", 1), ("dark", -1)):
        page.emulate_media(color_scheme=scheme)
        card = brightness(page, ".rate", "backgroundColor")
        assert sign * (card - brightness(page, "h1", "color")) > 150
        assert sign * (card - brightness(page, "svg text", "fill")) > 100


@pytest.mark.e2e
def test_the_slow_one_of_64_devices_stands_out(show, tmp_path):
    results = [*fleet(nodes=8, slow=(3, 5)), result("ncf", 0, cause="out_of_memory")]
    page = show(save(tmp_path / "run", results))
    verdict = page.locator(".verdict")
    assert verdict.bounding_box()["y"] < 200
    for words in ("node3 cuda:5", "1 out_of_memory", "Partial score"):
        assert words in verdict.inner_text()
    cells = page.locator(".heat tbody td")
    assert cells.count() == 6 * 64
    colours = cells.evaluate_all(
        "all => all.map(td => [parseInt(td.style.getPropertyValue('--strength')), td.title])"
    )
    assert all(title.startswith("node3 cuda:5") for _, title in sorted(colours)[-6:])
    assert page.locator(".heat").evaluate(
        "table => table.offsetWidth <= table.parentNode.clientWidth"
    )
    assert page.locator(".failure pre").inner_text().endswith("last line")
    assert fits(page)
    page.set_viewport_size({"width": 390, "height": 800})
    assert fits(page)


@pytest.mark.e2e
def test_names_stay_text_in_the_browser(show, tmp_path):
    results = [result(name, 10, gpu=gpu) for name in NAMES for gpu in (0, 1)]
    page = show(save(tmp_path / "run", results))
    for selector in (".figures td:first-child", "figcaption b", ".heat tbody th"):
        assert page.locator(selector).all_text_contents() == NAMES
    assert page.locator("script, img").count() == 0


def test_a_rankings_names_are_escaped(tmp_path):
    results = [result(NAMES[0], 10, model=NAMES[3]), result(NAMES[3], 0, cause=NAMES[0])]
    runs = [save(tmp_path / f"<img {n}>", results) for n in range(2)]
    page = report(*runs, "--price", 1, "--price", 2, "--html", "-").out
    assert "&lt;img 0&gt; has the lowest price" in page
    assert "<script" not in page and "<img" not in page


def cells(page, rows):
    return page.locator(rows).evaluate_all(
        "all => all.map(tr => [...tr.cells].map(cell => cell.innerText.trim()))"
    )


def is_on_first_screen(page, selector):
    box = page.locator(selector).bounding_box()
    return box["y"] + box["height"] <= page.viewport_size["height"]


@pytest.mark.e2e
def test_two_real_bids_against_their_published_figures(show):
    files = sorted(peer("milarun-2020/baselines").iterdir())
    page = show(*files, "--price", 70000, "--price", 110000)
    speed = 1054.78 / 925.42
    assert page.locator(".winner").all_inner_texts() == [
        *("standard-v100", "standard-rtx8000", "Not compared")
    ]
    assert f"leads by {speed - 1:.1%}" in page.locator("#speed").inner_text()
    assert f"{110 / 70 / speed - 1:.1%} more" in page.locator("#money").inner_text()
    assert is_on_first_screen(page, ".machines")

    rtx, v100 = (json.loads(file.read_text()) for file in files)
    line = page.locator(".ratios .track").first.evaluate(
        "n => n.getBoundingClientRect().x + parseFloat(getComputedStyle(n, '::before').left)"
    )
    for name in ("toy_reg", "vae", "convnet", "scaling.8"):
        test = f"standard.{name}"
        ratio = v100[test]["train"]["mean"] / rtx[test]["train"]["mean"]
        row = page.locator(f".ratios tr:has(th[title='{name}'])")
        assert row.locator(".value").inner_text().startswith(f"{ratio:.2f} ±")
        dot, whisker = (row.locator(part).bounding_box() for part in (".dot", ".whisker"))
        assert whisker["x"] < dot["x"] + dot["width"] / 2 < whisker["x"] + whisker["width"]
        assert (dot["x"] > line) == (ratio > 1)
    assert page.locator(".ratios .dot").count() == 1 + 25
    assert page.locator(".scaling svg").count() == 2
    assert page.locator(".scaling svg").first.bounding_box()["height"] > 200


RUNS = [f"a100pcie-2024{day}a" for day in ("0820", "0821", "0822", "0827", "0905")]
RUNS.append("l40s-20250415")
WORK = ["bert-fp16", "convnext_large-fp16", "resnet50", "t5", "whisper"]


def machine_speed(run):
    """From the raw samples: each GPU's trimmed mean, added up, in a geometric mean."""
    own = traces(run)
    return statistics.geometric_mean(
        sum(statistics.fmean(sorted(t["rates"])[1:-1]) for t in own if t["workload"] == name)
        for name in WORK
    )


@pytest.mark.e2e
def test_six_real_runs_against_their_raw_samples(show, tmp_path):
    prices = dict(zip(RUNS, (17000, 18000, 12000, 19000, 17500, 50000), strict=True))
    (weights := tmp_path / "weights.json").write_text(json.dumps(dict.fromkeys(WORK, 1)))
    folders = [traced_run(tmp_path, run, WORK) for run in RUNS]
    page = show(*folders, "--weights", weights, *(f"--price={p}" for p in prices.values()))
    speeds = {run: machine_speed(run) for run in RUNS}
    values = {run: speeds[run] / prices[run] for run in RUNS}
    table = cells(page, ".machines tbody tr")
    assert [(row[1], row[4], row[5]) for row in table] == [
        (
            run,
            f"{speeds[run] / max(speeds.values()):.1%}",
            f"{values[run] / max(values.values()):.1%}",
        )
        for run in sorted(RUNS, key=speeds.get, reverse=True)
    ]
    # One model of GPU on five days differs by noise alone.
    assert [row[0] for row in table] == list("122222")
    winners = page.locator(".winner").all_inner_texts()
    assert winners[:2] == [max(speeds, key=speeds.get), max(values, key=values.get)]
    assert len(set(winners)) == 3
    assert is_on_first_screen(page, ".machines") and fits(page)
    page.set_viewport_size({"width": 390, "height": 800})
    assert fits(page)


@pytest.mark.e2e
def test_what_is_missing_is_on_the_first_screen_and_on_paper(show, tmp_path):
    runs = [save(tmp_path / f"bid{n}", machine(f"n{n}", gpus=1 + n, watts=300)) for n in range(5)]
    spared = [each for each in machine("n5", gpus=8) if each.name != "c"]
    runs.append(save(tmp_path / "bid5", [*spared, result("c", 0, node="n5", cause="timeout")]))
    page = show(*runs)
    assert page.locator("#speed .winner").inner_text() == "No winner yet"
    assert "No result on bid5 for c (timeout)" in page.locator(".caveats").inner_text()
    assert "No power was recorded for bid5" in page.locator("#energy").inner_text()
    assert is_on_first_screen(page, ".machines")
    # Each machine starts a sheet of its own, after the comparison.
    assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) > len(runs)
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1000})  # A4 within its margins
    assert fits(page)
