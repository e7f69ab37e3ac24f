"""A report in headless Chromium."""

import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)


@pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium on the PATH")
def test_the_report_loads_whole_and_names_stay_text(photoz, catalogue, galaxies):
    from playwright.sync_api import sync_playwright

    column = "<img src=x onerror=alert(1)>$^$"
    catalogue("<script>x.csv", galaxies.all | {column: galaxies.all["dec"]})
    photoz(
        "train",
        "+experiment=gg",
        "data=file",
        "data.path='<script>x.csv'",
        f"data.extra=['{column}']",
        "hydra.run.dir=run",
    )
    address, requests = Path("run/report.html").absolute().as_uri(), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.on("request", lambda request: requests.append(request.url))
        for width in (1300, 360):
            page.set_viewport_size({"width": width, "height": 800})
            page.goto(address)
            widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
            assert len(widths) == len(list(Path("run/figures").iterdir())) == 13 and min(widths) > 0
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert column in page.inner_text("body") and "<script>x.csv" in page.inner_text("h1")
        assert page.locator("script").count() == 0
    assert {url for url in requests if not url.startswith("data:")} == {address}
