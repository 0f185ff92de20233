"""The page as its readers use it, in the Chromium on the PATH."""

import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pypdfium2
import pytest
from playwright.sync_api import expect, sync_playwright
from support.synthetic import Fleet, campaign_of, simple, uuid

from heatsoak.report.build import build
from heatsoak.store.outcomes import Figure, Outcome

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
HOSTILE = r"=</script><img src=x onerror=document.title='run'> $\x$ ../{{7*7}}"
HOT = {"speed": 0.8, "temperature": 88, "clock": 1.4e9, "throttle_reasons": 0x44}
FAULTS = {
    ("nid007", 3): HOT,
    ("nid090", 2): HOT | {"speed": 0.85},
    ("nid041", 1): {"speed": 0.9, "power_limit": 600, "power": 595},
    ("nid101", 0): {"throttle_reasons": 0x80},
}


class Delivery(Fleet):
    def record(self, point, repeat=1):
        record = super().record(point, repeat)
        for slot in range(self.gpus):
            serial = f"SN{point.host[3:]}{slot}"
            record.facts[uuid(point.host, slot)] |= {"serial": serial, "memory_total": 85520809984}
        return record


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


@pytest.fixture(scope="module")
def delivery(tmp_path_factory):
    settings = {"accept": {"floors": [{"metric": "flops", "min": "48 TFLOP/s"}]}}
    fleet = Delivery(nodes=128, faults=FAULTS, down=("nid003",), settings=settings)
    campaign = fleet.write(tmp_path_factory.mktemp("results") / "delivery")
    build(campaign)
    return campaign.report


@pytest.fixture
def show(browser):
    """Opens a file. The test fails if its script fails, or if it asks for any other file."""
    page, faults = browser.new_page(viewport={"width": 1280, "height": 720}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda x: x.url.startswith(("file:", "data:")) or faults.append(x.url))

    def show(path):
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert not faults


def table(page, caption):
    return page.locator(".grid:visible", has=page.locator(".caption", has_text=caption))


def column(grid, name):
    place = grid.locator("th").all_inner_texts().index(name)
    return grid.locator(f".live td:nth-child({place + 1})").all_inner_texts()


def downloaded(page, button):
    with page.expect_download() as download:
        button.click()
    return Path(download.value.path())


def test_the_first_screen_has_the_decision_the_map_and_the_lists(show, delivery):
    page = show(delivery)
    for words in ("Not accepted: 4 of 512 GPUs fail", "2026-03-01", "nid[007,041,090,101]"):
        expect(page.locator("#summary").get_by_text(words)).to_be_in_viewport()
    expect(page.locator(".key")).to_be_in_viewport()
    assert [page.locator(f".map i.{x}").count() for x in ("fail", "not_measured")] == [4, 4]
    page.get_by_role("button", name="Copy").first.click()
    page.get_by_label("Find a node").press("ControlOrMeta+v")
    expect(page.get_by_label("Find a node")).to_have_value("nid[007,041,090,101]")


def test_a_finding_links_to_its_evidence(show, delivery):
    page = show(delivery)
    group = page.locator(".group", has_text="Hot and down-clocked: 2 GPUs")
    group.get_by_role("link", name="nid090 gpu 2").click()
    evidence = page.locator(".evidence", has_text="SN0902")
    expect(evidence.locator(".strips")).to_be_in_viewport()
    expect(evidence.locator(".timeline")).to_be_in_viewport()
    strips = ElementTree.parse(downloaded(page, evidence.locator(".strips button"))).getroot()
    text = " ".join(" ".join(strips.itertext()).split())
    assert "clock 1400 MHz peers: 1755 MHz" in text
    assert "temperature 87.6 °C peers: 61.7 °C" in text
    targets = page.eval_on_selector_all("a[href]", "all => all.map(a => a.getAttribute('href'))")
    ids = page.eval_on_selector_all("[id]", "all => all.map(each => '#' + each.id)")
    assert {each for each in targets if not each.startswith("#node=")} <= set(ids)


def test_any_node_can_be_looked_up(show, delivery):
    page = show(delivery)
    page.get_by_label("Find a node").fill("128")
    page.keyboard.press("Enter")
    expect(page.locator("#node h1")).to_contain_text("nid128")
    assert column(table(page, "Each device"), "verdict") == ["pass"] * 4
    assert sorted(column(table(page, "single run"), "device")) == [
        f"nid128 gpu {slot}" for slot in range(4)
    ]
    assert column(table(page, "GPUs"), "serial number") == [f"SN128{x}" for x in range(4)]
    facts = column(table(page, "Hardware and settings"), "value")
    assert ({"79.65 GiB", "700 W"} <= set(facts), "600 W" in facts) == (True, False)
    page.go_back()
    page.locator(".map a").nth(2).click()
    expect(page.locator("#node h1")).to_contain_text("nid003")
    assert column(table(page, "skipped runs"), "reason") == ["its node is drained"]


def test_a_filter_knows_whole_numbers_and_lists_of_hosts(show, delivery):
    page = show(delivery)
    for caption, query, rows in (
        ("Each device", "gpu 3", 127),
        ("Each device", "NID12 gpu 3", 9),
        ("Each device", "nid007", 4),
        ("Hardware and settings", "nid064 power", 1),
        ("Hardware and settings", "nid003", 0),
    ):
        table(page, caption).get_by_label("Filter rows").fill(query)
        expect(table(page, caption).locator(".live tr")).to_have_count(rows)


def test_back_restores_a_filter_with_its_effect(show, delivery, tmp_path):
    page = show(delivery)
    table(page, "Each device").get_by_label("Filter rows").fill("nid007")
    (other := tmp_path / "other.html").write_text("<p>")
    show(other).go_back()
    expect(table(page, "Each device").locator(".live tr")).to_have_count(4)


def test_a_table_is_saved_whole_and_a_plot_as_vectors(show, delivery):
    page = show(delivery)
    saved = pd.read_csv(downloaded(page, table(page, "single run").get_by_text("CSV")))
    stored = pd.read_parquet(delivery.parent / "tables/summary.parquet").query("metric == 'flops'")
    assert dict(zip(saved["device"], saved["flops (FLOP/s)"], strict=True)) == pytest.approx(
        dict(zip(stored["device_name"], stored["median"], strict=True)), rel=1e-5
    )
    svg = downloaded(page, page.locator("#experiment-gemm .opening button")).read_text()
    assert (">median: 52.4 TFLOP/s</text>" in svg, "<image" in svg) == (True, False)


def test_the_print_is_short_and_whole_whatever_the_screen_shows(show, delivery):
    page = show(delivery)
    page.locator(".map a").first.click()
    table(page, "Hardware and settings").get_by_label("Filter rows").fill("driver")
    pages = pypdfium2.PdfDocument(page.pdf(format="A4"))
    text = " ".join(" ".join(each.get_textpage().get_text_range() for each in pages).split())
    assert len(pages) <= 6
    for words in ("Not accepted: 4 of 512", "flops at least 48 TFLOP/s", "505 3", "Methods"):
        assert words in text
    for host, slot in FAULTS:
        assert f"serial number SN{host[3:]}{slot}" in text
        assert f"({host} gpu {slot}): gemm, repeat 1" in text


def test_a_phone_shows_no_plot_too_small_to_read(show, delivery):
    page = show(delivery)
    page.set_viewport_size({"width": 420, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 420
    assert page.locator("#experiment-gemm .opening img").bounding_box()["width"] >= 700


def test_numbers_sort_by_value_and_names_stay_text(show, tmp_path):
    def record(name, rate, repeat):
        figures = [Figure(HOSTILE, rate * (1 + repeat / 1000), "B/s", "higher")]
        outcome = Outcome("cpu", "cpu", HOSTILE, figures=figures, warnings=[HOSTILE])
        made = simple(point=name, params={"size": f"size-{name}"}, outcomes=[outcome])
        return replace(made, experiment=HOSTILE, host=f"{HOSTILE}{name == 'a'}", repeat=repeat)

    rates = dict(zip("abcdef", (2e9, 900e3, 30e6, 5e3, 6e3, 7e3), strict=True))
    records = [record(*each, repeat) for each in rates.items() for repeat in (1, 2, 3)]
    build(campaign := campaign_of(tmp_path / "c", records))
    assert [path.name for path in tmp_path.iterdir()] == ["c"]
    grid = table(page := show(campaign.report), "Medians")
    for first in (["5 kB/s", "6 kB/s"], ["2 GB/s", "30 MB/s"]):
        grid.get_by_role("button", name="95% from").click()
        assert column(grid, "95% from")[:2] == first
    saved = pd.read_csv(downloaded(page, grid.get_by_text("CSV")))
    assert saved["device"].str.startswith("'=</script>").all()
    grid.get_by_label("Filter rows").fill("SIZE-b")
    assert column(grid, "size") == ["size-b"]
    assert page.title() == "c · heatsoak"
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")


def test_a_filter_drops_no_row_from_the_print(show, tmp_path):
    campaign = Fleet(nodes=1, gpus=8, settings={"plots": {"timelines": 0}}).write(tmp_path)
    build(campaign)
    grid = table(page := show(campaign.report), "single run")
    grid.get_by_label("Filter rows").fill("gpu 3")
    expect(grid.locator("tbody tr:visible")).to_have_count(1)
    page.emulate_media(media="print")
    expect(grid.locator("tbody tr:visible")).to_have_count(8)
