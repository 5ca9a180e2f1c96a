"""The report in a real browser: the `chromium` on PATH."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")


@pytest.fixture(scope="module")
def browser_session(markup_fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    markup_fit.report(path)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"]
        )
        page, events = browser.new_page(offline=True), []
        page.on("request", lambda request: events.append(request.url))
        # What the page's policy blocks is never requested, but is logged.
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event, kind=kind: events.append(f"{kind}: {event}"))
        yield page, events, path.as_uri()
        browser.close()


@pytest.fixture
def page(browser_session):
    """In every test, the browser must request only the file, and log nothing."""
    page, events, url = browser_session
    events.clear()
    page.goto(url)
    yield page
    assert events == [url]


def get_column_texts(table, index):
    return table.locator(f"tbody td:nth-child({index})").all_text_contents()


def test_sections(page):
    headings = ["Findings", "Plots", "Tables", "Excluded", "Sites", "Methods"]
    assert page.locator("h2").all_text_contents() == page.locator("nav a").all_text_contents() == headings
    assert "9 of 87 coefficients are significant" in page.locator(".finding").first.text_content()
    assert page.locator("figure svg").count() == 8
    assert page.locator(".data-table:has(tbody tr)").count() == page.locator(".data-table").count() == 8


def test_names_are_escaped(page):
    for part in ("#findings td", "#plots text", "#coefficients td"):
        text = " ".join(page.locator(part).all_text_contents())
        assert all(name in text for name in ("<script>", "<b>&amp;\"'", "$\\frac$ <!--"))
    assert "</script><img src=x onerror=alert(1)>" in get_column_texts(page.locator("#coefficients"), 2)
    assert get_column_texts(page.locator("#site-rows"), 1) == ["<u>a", "<u>b", "<u>c"]
    assert get_column_texts(page.locator("#excluded-columns"), 1) == ["constant </script>"]
    assert get_column_texts(page.locator("#tests"), 1)[0] == "<i>pair</i>"
    assert page.locator("img, b, i, u").count() == 0
    assert page.locator("script:not([type='application/json'])").count() == 1


def test_search(page):
    table = page.locator("#coefficients")
    search = table.get_by_role("searchbox")
    search.fill("<SCRIPT>")
    assert get_column_texts(table, 2) == ["<script>"] * 3
    search.fill("x27 y2")
    assert (get_column_texts(table, 1), get_column_texts(table, 2)) == (["y2"], ["x27"])
    search.fill("[.*")
    assert get_column_texts(table, 1) == []
    search.fill("")
    assert table.locator("output").text_content() == "1 to 15 of 93"


def test_numeric_sort(page, markup_fit):
    table, estimates = page.locator("#coefficients"), markup_fit.coef_inference_.table()["estimate"]
    for ascending in (True, False):
        table.get_by_role("button", name="estimate").click()
        expected = estimates.sort_values(ascending=ascending).tolist()
        assert list(map(float, get_column_texts(table, 3))) == pytest.approx(expected[:15], rel=5e-3)
    assert table.locator("tr.marked").count() == 9
    for _ in range(6):
        table.get_by_role("button", name="Next").click()
    assert get_column_texts(table, 3) == ["-"] * 3
    assert table.get_by_role("button", name="Next").is_disabled()


def test_natural_sort(page):
    table = page.locator("#coefficients")
    table.get_by_role("searchbox").fill("y2 x1")
    table.get_by_role("button", name="covariate").click()
    assert get_column_texts(table, 2) == ["x1", *(f"x{number}" for number in range(11, 20))]


def test_narrow_viewport(page):
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
