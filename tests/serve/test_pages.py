"""The try-it page and the report, in headless Chromium."""

import json
import shutil

import pytest

from tests.serve.names import KEY
from tests.support import tones
from trainloom.audio.decode import wav_bytes

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH"),
]
PERSIAN = "سلام <img src=x onerror=alert(1)> دنیا"
QUIET = ("background-networking", "component-update", "sync", "quic")


@pytest.fixture
def page(tmp_path):
    """It must ask nothing of any other host, and its scripts must not fail."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    (tmp_path / "a.wav").write_bytes(wav_bytes(tones("ab c"), 16000))
    flags = [f"--disable-{name}" for name in QUIET]
    flags += [f"--use-fake-{what}-for-media-stream" for what in ("device", "ui")]
    flags.append(f"--use-file-for-fake-audio-capture={tmp_path / 'a.wav'}")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page, urls, errors = browser.new_page(), [], []
        page.on("request", lambda request: urls.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors
    assert all(url.startswith(("http://127.0.0.1:", "blob:", "data:", "file:")) for url in urls)


def direction(element):
    return element.evaluate("element => getComputedStyle(element).direction")


def test_trying_each_model(page, site, tmp_path):
    from playwright.sync_api import expect

    page.goto(site)
    page.fill("#key", KEY)
    page.click("#unlock button")
    expect(page.locator("#unlock")).to_be_hidden()
    page.set_input_files("#file", tmp_path / "a.wav")
    expect(page.locator("#transcript")).to_have_text("ab c")

    page.click("#record")
    expect(page.locator("#record")).to_have_text("Stop")
    page.wait_for_timeout(1500)
    with page.expect_response("**/transcriptions") as reply:
        page.click("#record")
    assert reply.value.status == 200

    page.route("**/transcriptions", lambda route: route.fulfill(json={"text": PERSIAN}))
    page.set_input_files("#file", {"name": "b", "mimeType": "audio/wav", "buffer": b"b"})
    expect(page.locator("#transcript")).to_have_text(PERSIAN)
    assert direction(page.locator("#transcript")) == "rtl"

    page.fill("#speak textarea", "ab c <i>")
    page.select_option("#voice", "bo")
    page.click("#speak button")
    expect(page.locator("#speak .status")).to_contain_text("<i>")
    expect(page.locator("audio")).to_have_js_property("readyState", 4)

    page.fill("#fill textarea", "Red ")
    page.click("#guess")
    expect(page.locator("#fill .status")).to_contain_text("no [MASK]")
    page.click("#mask")
    page.click("#guess")
    expect(page.locator("#guesses li")).to_have_count(5)
    assert page.locator("img, i").count() == 0


@pytest.mark.parametrize(
    ("text", "is_rtl"), [("[MASK] پایتخت [MASK] است.", True), ("[MASK] foxes [MASK] over.", False)]
)
def test_guesses_are_labelled_in_the_order_of_their_masks(page, site, text, is_rtl):
    from playwright.sync_api import expect

    page.goto(site)
    page.fill("#key", KEY)
    page.click("#unlock button")
    page.fill("#fill textarea", text)
    page.click("#guess")
    for labels in (page.locator("#masked .mask"), page.locator("#guesses .mask")):
        expect(labels).to_have_text(["1", "2"])
        first, second = (label.bounding_box()["x"] for label in labels.all())
        assert (first > second) == is_rtl
    assert (direction(page.locator("#fill textarea")) == "rtl") == is_rtl


def test_nothing_is_wider_than_a_phone(page, site, served, cli, tmp_path):
    runs = [served / name for name in ("ears", "mouth", "mind")]
    cli("report", *runs, "--out", tmp_path / "all.html")
    page.set_viewport_size({"width": 360, "height": 700})
    for path in (tmp_path / "all.html", *(run / "report.html" for run in runs[1:])):
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.goto(site)
    page.fill("#key", KEY)
    page.click("#unlock button")
    page.wait_for_selector("#fill")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_report_plays_and_shows_text_as_text(page, served, cli, tmp_path):
    from playwright.sync_api import expect

    run = shutil.copytree(served / "mouth", tmp_path / "mouth")
    line = {"step": 2, "valid/samples": [{"reference": PERSIAN, "prediction": "سلام دنیا"}]}
    (run / "metrics.jsonl").write_text(json.dumps(line) + "\n", encoding="utf-8")
    cli("report", run)
    page.goto((run / "report.html").as_uri())
    expect(cell := page.locator(".texts td").first).to_have_text(PERSIAN)
    assert (direction(cell), cell.locator("img").count()) == ("rtl", 0)
    expect(page.locator("audio").first).to_have_js_property("readyState", 4)
    assert page.locator("img").first.evaluate("picture => picture.naturalWidth") > 0


def test_labelling_tagging_and_searching(page, text_site):
    from playwright.sync_api import expect

    page.goto(text_site)
    page.fill("#key", KEY)
    page.click("#unlock button")
    page.fill("#classify textarea", "foxes " * 99)
    page.click("#classify button")
    expect(page.locator("#classify li")).to_have_count(3)
    expect(page.locator("#classify .status")).to_contain_text("only the start")

    words = [
        {"text": "دنیا", "start": 2 + PERSIAN.index("دنیا"), "end": 2 + len(PERSIAN), "tag": "<b>"}
    ]
    page.route("**/tag", lambda route: route.fulfill(json={"data": [{"words": words}]}))
    page.fill("#tag textarea", "😀 " + PERSIAN)
    page.click("#tag button")
    expect(page.locator("#tag .result")).to_have_text(f"😀 {PERSIAN}<b>")
    assert direction(page.locator("#tag .result")) == "rtl"

    page.fill("#query", "cold rain")
    page.fill("#candidates", f"{PERSIAN}\n\ncold rain")
    page.click("#embed button")
    expect(page.locator("#embed li bdi:last-child")).to_have_text(["cold rain", PERSIAN])
