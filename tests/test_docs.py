import re
import runpy
from pathlib import Path

import pytest

from empathflow.data_contracts.settings.operations import BUILT_IN_CHECKS
from empathflow.pipeline.storage.config_file import load_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_generated_pages_are_up_to_date():
    for file_name, render_page in runpy.run_path(str(ROOT / "docs" / "reference.py"))["PAGE_RENDERERS"].items():
        assert (ROOT / "docs" / file_name).read_text(encoding="utf-8") == render_page(), "run `make docs`"


def test_results_pages_match_stored_results():
    for file_name, render_page in runpy.run_path(str(ROOT / "benchmarks" / "pages.py"))["render_pages"]().items():
        assert (ROOT / "docs" / file_name).read_text(encoding="utf-8") == render_page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_has_valid_links_and_settings(page, tmp_path):
    text = page.read_text(encoding="utf-8")
    assert [link for link in re.findall(r"\]\((?!http|#)([^)#]+)", text) if not (page.parent / link).exists()] == []
    for example in re.findall(r"```toml\n(.*?)```", text, re.DOTALL):
        (tmp_path / "empathflow.toml").write_text(example)
        load_config(tmp_path)


def test_equations_page_names_existing_code():
    rows = re.findall(r"\]\(\.\./(\S+\.py)\) \| `(\w+)`", (ROOT / "docs/equations.md").read_text())
    assert len(rows) > 20
    assert [
        name for file_name, name in rows if not re.search(rf"(def|class) {name}\b", (ROOT / file_name).read_text())
    ] == []


def test_operations_page_lists_gates_with_their_defaults():
    rows = re.findall(
        r"^\| `(\w+)` \| (error|warning) \w+ ([\d.]+) \|", (ROOT / "docs/operations.md").read_text(), re.MULTILINE
    )
    assert {name: (level, float(threshold)) for name, level, threshold in rows} == {
        name: (check.level, check.threshold) for name, check in BUILT_IN_CHECKS.items()
    }
