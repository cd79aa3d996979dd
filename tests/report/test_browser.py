"""The report in a real browser. Each check waits for its state, so a slow machine only makes it slower."""

import shutil

import pytest

from tests.report.support import CLASSES, harbor, write_pictures
from torchdetmetrics import compare, evaluate

FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
PATIENCE = 120_000  # milliseconds
GULL = "gull <img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("needs Chromium or Chrome")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        started = playwright.chromium.launch(executable_path=program, args=FLAGS, timeout=PATIENCE)
        yield started
        started.close()


@pytest.fixture(scope="module")
def expect(browser):
    from playwright.sync_api import expect

    expect.set_options(timeout=PATIENCE / 4)
    return expect


@pytest.fixture(scope="module")
def reports(browser, tmp_path_factory):
    folder = write_pictures(tmp_path_factory.mktemp("reports"))
    options = {"class_names": [*CLASSES[:2], GULL], "score_threshold": 0.5, "diagnostics": True}
    old, new = (evaluate(*harbor(better), **options) for better in (False, True))
    old.save_report(folder / "report.html", images=folder)
    compare({"old": old, "new": new}, resamples=5).save_report(folder / "comparison.html", images=folder)
    return folder


@pytest.fixture
def visit(browser, reports):
    """Opens a report, and afterwards checks that it has asked for nothing and has caused no error."""
    problems, pages = [], []

    def open_page(name="report.html", **options):
        url, page = (reports / name).as_uri(), browser.new_page(offline=True, **options)
        pages.append(page)
        page.set_default_timeout(PATIENCE)
        page.on("request", lambda request: request.url.startswith((url, "data:")) or problems.append(request.url))
        page.on("console", lambda message: message.type != "error" or problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.goto(url)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not problems


def test_sort_filter_and_open_a_picture(visit, expect):
    page = visit()
    names, heading = page.locator("#class-table td:first-child"), page.locator("#class-table th", has_text="objects")
    expect(names).to_have_text(["boat", "buoy", GULL])
    heading.click()
    expect(names).to_have_text([GULL, "buoy", "boat"])
    heading.click()
    expect(names).to_have_text(["boat", "buoy", GULL])

    cards = page.locator("#errors .card:visible")
    expect(cards).to_have_count(5)
    page.select_option("#class-filter", label=GULL)
    expect(cards).to_have_count(2)
    expect(page.locator("#error-duplicate .none")).to_be_visible()
    page.locator("#class-table").get_by_role("button", name="buoy").click()
    expect(cards).to_have_count(1)

    cards.click()
    viewer = page.locator("dialog:visible")
    expect(viewer.locator("h3")).to_have_text("000012.png")
    expect(viewer.locator(".case")).to_have_text(f"Classification, no. 1. {GULL} 0.85: IoU 1.00 with labeled buoy")
    expect(viewer.locator("svg text", has_text="boat 0.90")).to_be_visible()
    expect(page.locator("dialog img")).to_have_count(0)
    viewer.get_by_role("button", name="Hide boxes").click()
    expect(viewer.locator(".marks")).to_be_hidden()
    page.keyboard.press("Escape")
    expect(viewer).to_have_count(0)

    page.select_option("#class-filter", label="All classes")
    page.locator("#worst .card").first.click()
    expect(viewer.locator("h3")).to_have_text("000013.png")
    page.keyboard.press("ArrowRight")
    expect(viewer.locator("h3")).to_have_text("000012.png")


@pytest.mark.parametrize(("name", "pictures"), [("report.html", 1), ("comparison.html", 2)])
def test_on_a_phone_and_without_the_script(visit, expect, name, pictures):
    page = visit(name, java_script_enabled=False, viewport={"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(page.locator(".headline")).to_be_visible()
    expect(page.locator("#class-filter")).to_be_hidden()
    page.locator(".card").first.click()
    expect(page.locator("dialog:visible figure svg")).to_have_count(pictures)
    page.locator("dialog:visible .close").click()
    expect(page.locator("dialog:visible")).to_have_count(0)
