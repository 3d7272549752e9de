from itertools import pairwise
from xml.etree import ElementTree

import pytest

from empathflow.pipeline.build.derivation import derive_tables
from empathflow.pipeline.report.page import REPORT_TABLES, write_report
from empathflow.pipeline.storage.versions import open_current_snapshot
from tests.support.browser import launch_chromium
from tests.support.builds import build_tables
from tests.support.tiny_corpus import StubLabeler, write_sources

MARKUP = ["<img src=x>", "</svg><b>b</b>", "$x^$", "{{ 7 * 7 }}", "&amp;", "高兴"]
EMOTIONS = [*MARKUP, "bell\x07", "very" * 30, *(f"apprehensive{index}" for index in range(24))]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Return the report of a corpus with 32 emotions, some containing markup, and no word with a concept."""
    workspace = tmp_path_factory.mktemp("report")
    dialogues = [(emotion, ["oh food", f"reply {index}"]) for index, emotion in enumerate(EMOTIONS)]
    sources = write_sources(workspace / "<i>", {"train": dialogues, "valid": dialogues[:1], "test": dialogues[:1]})
    build_tables(workspace, {"knowledge.excluded_relations": "IsA,HasA,Causes,RelatedTo,Antonym"}, **sources)
    labeller = StubLabeler({"oh food": MARKUP[1], "reply 0": MARKUP[1], "reply 3": MARKUP[2]}, emotions=tuple(MARKUP))
    derive_tables(workspace, REPORT_TABLES, labeller=labeller, edos=None)
    return write_report(workspace, open_current_snapshot(workspace))


def test_report_saves_charts_with_labels_as_text(report):
    texts = {element.text for element in ElementTree.parse(report.charts["transitions"].svg).iter()}
    assert texts >= {*MARKUP, "listener's emotion (model-labelled)"}
    assert all(chart.png.read_bytes().startswith(b"\x89PNG") for chart in report.charts.values())


def test_report_claims_no_external_accuracy_without_edos(report):
    assert "not measured on outside data" in report.findings["Labeller"]


def test_report_page_is_legible_at_both_widths_and_makes_no_requests(report):
    with launch_chromium() as browser:
        page = browser.new_page(bypass_csp=True)
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.path.as_uri())
        assert page.locator("img, b, i, script").count() == 0
        assert MARKUP[0] in page.inner_text("#moves")
        assert "<i>" in page.inner_text("main")
        assert "from shared_words" in page.text_content("#overlap pre")
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            labels = page.locator("#transitions [id^=ytick] text").evaluate_all(
                "texts => texts.map(text => text.getBoundingClientRect().toJSON())"
            )[: len(EMOTIONS)]
            assert len(labels) == 32
            assert min(label["height"] for label in labels) >= 11
            assert min(below["top"] - above["top"] for above, below in pairwise(labels)) >= 11
        assert requests == [report.path.as_uri()]
