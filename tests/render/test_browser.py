"""The pages as Chromium shows them."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from slicewright import synthetic
from slicewright.model import Cluster
from slicewright.render.html import fleet_page, simulation_page
from slicewright.render.text import printable
from slicewright.service import serve_in_thread

pytestmark = pytest.mark.browser

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
PLACED, VICTIM = "rgb(8, 151, 107)", "rgb(242, 118, 46)"


@pytest.fixture(scope="module")
def browser():
    names = [os.environ["CHROMIUM"]] if "CHROMIUM" in os.environ else ["chromium", "google-chrome"]
    program = next(filter(None, map(shutil.which, names)), None)
    assert program, "install Chromium, or name it in $CHROMIUM"
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=QUIET) as it,
    ):
        yield it


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page, and afterwards checks that it fetched nothing else and logged nothing."""
    tab, visited, requested, logged = browser.new_page(), [], [], []
    tab.on("request", lambda request: requested.append(request.url))
    tab.on("console", lambda message: logged.append(message.text))

    def open_page(html=None, *, url=None, width=1360):
        if html:
            path = tmp_path / f"{len(visited)}.html"
            path.write_text(html, encoding="utf-8")
            url = path.as_uri()
        visited.append(url)
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto(url)
        return tab

    yield open_page
    tab.close()
    assert set(requested) == set(visited)
    assert logged == []


def paint(tab, host):
    return tab.locator(f'i[title^="{host}"]').evaluate("cell => getComputedStyle(cell).background")


def test_picking_a_decision_marks_it_alone(visit, cluster, decisions):
    tab = visit(fleet_page(cluster, decisions))
    assert PLACED in paint(tab, "c2-00")
    assert VICTIM in paint(tab, "c5-00")
    assert PLACED in paint(tab, "c0-00")
    assert VICTIM in paint(tab, "c0-00")
    tab.get_by_text("default/calm").click()
    assert PLACED in paint(tab, "c2-00")
    assert VICTIM not in paint(tab, "c5-00")
    assert PLACED not in paint(tab, "c0-00")


def test_a_partition_is_a_rectangle(visit, cluster):
    tab = visit(fleet_page(cluster))
    boxes = [tab.locator(f'i[title^="c0-0{index}"]').bounding_box() for index in range(4)]
    assert len({box["x"] for box in boxes}) == len({box["y"] for box in boxes}) == 2


@pytest.mark.parametrize("width", [400, 1360])
def test_no_page_scrolls_sideways(visit, width, cluster, decisions, report, hostile_inputs):
    for html in (
        fleet_page(cluster, decisions),
        fleet_page(*hostile_inputs),
        fleet_page(Cluster(synthetic.gpu_cluster(queues=3))),
        fleet_page(Cluster(synthetic.tpu_fleet(blocks=10, cubes=144))),
        simulation_page(report),
    ):
        assert visit(html, width=width).evaluate("document.documentElement.scrollWidth") <= width


def test_hostile_names_are_escaped(visit, hostile, hostile_inputs):
    tab = visit(fleet_page(*hostile_inputs))
    assert tab.title() == "Fleet · Slicewright"
    assert tab.locator("script, img").count() == 0
    assert tab.locator(".decision b").first.inner_text() == printable(hostile)


def test_the_service_shows_the_live_page(visit, cluster):
    with serve_in_thread(cluster) as server:
        tab = visit(url=f"http://{server.http_address}/")
        assert tab.locator(".tile i").count() == len(cluster.nodes)
        assert tab.locator(".tile i").first.bounding_box()["width"] > 0
        tab.close()
