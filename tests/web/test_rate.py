import json
import re
import shutil
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import polars as pl
import pytest
from playwright.sync_api import expect

from empathflow import EmpathflowError, Workspace
from empathflow.pipeline.ratings.creation import create_study
from empathflow.pipeline.ratings.summary import compute_krippendorff_alpha, summarize_ratings
from tests.support.commands import run_cli
from tests.support.web_servers import API_KEY, HTML_INJECTION_TEXT, open_page, start_server


@pytest.fixture
def workspace_copy(workspace, tmp_path):
    return Workspace(shutil.copytree(workspace.path, tmp_path / "own copy?"))


def create_stub_study(workspace, name="study", pairs=False, dialogues=3, seed=0):
    """Return a study whose replies start with a word that identifies their run without naming it."""

    def generate_replies(_, samples):
        return [[f"{word} {HTML_INJECTION_TEXT}"] * len(samples) for word in ("good", "poor")]

    return create_study(
        workspace.path, name, ["alpha", "omega"], generate_replies, pairs=pairs, dialogues=dialogues, seed=seed
    )


def test_new_study_stores_replies_to_distinct_test_dialogues_sampled_by_seed(workspace_copy):
    items = workspace_copy.new_study("first", ["alpha", "omega"], dialogues=4).items
    samples = {row["sample_id"]: row for row in workspace_copy.query("from samples where split = 'test'").to_dicts()}
    assert len({samples[item.sample_id]["dialogue_id"] for item in items}) == 4
    for name in ("alpha", "omega"):
        rows = [item for item in items if item.run == name]
        histories = [samples[item.sample_id]["history"] for item in rows]
        assert [json.loads(item.history) for item in rows] == histories
        assert [item.reply for item in rows] == [reply.reply for reply in workspace_copy.run(name).replies(histories)]
    same_seed_ids, other_seed_ids = (
        [item.sample_id for item in create_stub_study(workspace_copy, f"s{seed}", False, 4, seed).items]
        for seed in (0, 1)
    )
    assert [item.sample_id for item in items] == same_seed_ids != other_seed_ids


@pytest.mark.parametrize(
    ("name", "runs", "options", "message"),
    [
        ("study", ["alpha"], {}, "already exists"),
        ("../up", ["alpha"], {}, "cannot name a study"),
        ("new", ["alpha"], {"pairs": True}, "two to choose between"),
        ("new", ["alpha", "alpha"], {}, "different names"),
        ("new", ["alpha"], {"dialogues": 10_000}, "test split has"),
        ("new", ["labeller"], {"dialogues": 1}, "only labels"),
    ],
)
def test_new_study_failure_leaves_other_studies_unchanged(workspace_copy, name, runs, options, message):
    original_bytes = create_stub_study(workspace_copy).path.read_bytes()
    with pytest.raises(EmpathflowError, match=message):
        workspace_copy.new_study(name, runs, **options)
    assert [path.read_bytes() for path in (workspace_copy.path / "ratings").iterdir()] == [original_bytes]


def test_concurrent_raters_get_independent_orders_and_lose_no_answers(workspace_copy):
    study = create_stub_study(workspace_copy, pairs=True)

    def rate_all_items(number):
        choices = []
        while (task := study.get_next_task(f"Rater {number}")).ticket:
            side = "first" if task.replies[0].startswith("good") else "second"
            study.save_choice(f" rater  {number}", task.ticket, "tie")  # and then changed
            study.save_choice(f"RATER {number}", task.ticket, side, replace=True)
            choices.append((task.history[-1], side))
        return choices

    with ThreadPoolExecutor(8) as pool:
        choices_by_rater = list(pool.map(rate_all_items, range(40)))
    assert len({choices[0][0] for choices in choices_by_rater}) == 3
    assert 30 < Counter(side for choices in choices_by_rater for _, side in choices)["first"] < 90
    counts = workspace_copy.query(
        "select run, other_run, outcome, count(*), count(distinct rater) from ratings group by all"
    )
    assert counts.rows() == [("alpha", "omega", "win", 120, 40)]


def test_study_keeps_a_saved_answer_and_accepts_its_retry(workspace_copy):
    study = create_stub_study(workspace_copy, pairs=True)
    ticket = study.get_next_task("a").ticket
    study.save_choice("a", ticket, "tie")
    saved = study.get_ratings()
    with pytest.raises(EmpathflowError, match="already answered"):
        study.save_choice("A", ticket, "first")
    study.save_choice("a", ticket, "tie")
    assert study.get_ratings().equals(saved)


def test_rating_page_in_a_second_tab_keeps_the_saved_answer(workspace_copy, browser):
    study = workspace_copy.new_study("study", ["alpha"], dialogues=2)

    def submit_scores(page, score):
        for measure in ("empathy", "relevance", "fluency"):
            page.locator(f"[name={measure}][value='{score}']").check()
        page.get_by_role("button", name="Save").click()
        expect(page.locator("#count")).to_have_text("Item 2 of 2")

    with (
        start_server("rate", "serve", "study", "-w", workspace_copy.path) as (client, _),
        open_page(browser, client, 1200) as first_tab,
        open_page(browser, client, 1200) as second_tab,
    ):
        for page in (first_tab, second_tab):
            page.get_by_label("Your name").fill("one")
            page.get_by_role("button", name="Start").click()
            expect(page.locator("#count")).to_have_text("Item 1 of 2")
        submit_scores(first_tab, 5)
        submit_scores(second_tab, 1)
        assert study.get_ratings()["empathy"].to_list() == [5]
        expect(second_tab.get_by_role("alert")).to_contain_text("already answered")
        expect(second_tab.locator("#back")).to_be_hidden()
        first_tab.get_by_role("button", name="Change my last answer").click()
        submit_scores(first_tab, 4)
    assert study.get_ratings()["empathy"].to_list() == [4]


def test_study_rejects_ticket_of_another_study_or_rater(workspace_copy):
    study = create_stub_study(workspace_copy)
    other_study = create_stub_study(workspace_copy, "other")
    for ticket in (other_study.get_next_task("a").ticket, study.get_next_task("b").ticket):
        with pytest.raises(EmpathflowError, match="no item of this study"):
            study.save_scores("a", ticket, 3, 3, 3)
    with pytest.raises(EmpathflowError, match="no item of this study"):
        study.save_choice("a", study.get_next_task("a").ticket, "tie")
    assert workspace_copy.query("from ratings").is_empty()
    assert study.summary().is_empty()


def test_study_rejects_answer_after_being_replaced(workspace_copy):
    replaced_study = create_stub_study(workspace_copy)
    replaced_study.path.unlink()
    create_stub_study(workspace_copy, seed=1)
    with pytest.raises(EmpathflowError, match="was replaced"):
        replaced_study.save_scores("a", replaced_study.get_next_task("a").ticket, 3, 3, 3)
    assert workspace_copy.query("from ratings").is_empty()


def test_pairwise_study_includes_each_pair_once(workspace_copy):
    study = create_study(
        workspace_copy.path, "three", ["a", "b", "c"], lambda *_: [["x"], ["y"], ["z"]], pairs=True, dialogues=1, seed=0
    )
    assert [(item.run, item.other_run) for item in study.items] == [("a", "b"), ("a", "c"), ("b", "c")]


def test_study_reports_newer_or_corrupt_file(workspace_copy):
    path = create_stub_study(workspace_copy).path
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("pragma user_version = 1000")
    with pytest.raises(EmpathflowError, match="newer empathflow"):
        workspace_copy.study("study")
    path.write_text("no database" * 100)
    with pytest.raises(EmpathflowError, match=r"study\.sqlite cannot be read"):
        workspace_copy.query("from ratings")


def test_krippendorff_alpha_matches_hand_computed_values():
    # Pairable: 1 1 | 2 3 | 3 3 3. Across all seven, 28 ordered pairs differ, and their squares add up to 76.
    items = [[1, 1], [2, 3], [3, 3, 3], [5]]
    assert compute_krippendorff_alpha(items, lambda a, b: a != b) == pytest.approx(1 - 2 / (28 / 6))
    assert compute_krippendorff_alpha(items, lambda a, b: (a - b) ** 2) == pytest.approx(1 - 2 / (76 / 6))
    assert compute_krippendorff_alpha([[4, 4], [4, 4]], lambda a, b: a != b) is None
    assert compute_krippendorff_alpha([[1], [2]], lambda a, b: a != b) is None


def test_summary_weights_each_dialogue_equally():
    answers = {"sample_id": list("xxyz"), "rater": list("abaa"), "run": "alpha", "empathy": [2, 4, 3, 4]}
    (row,) = summarize_ratings(pl.DataFrame(answers | {"other_run": None, "outcome": None}), ["empathy"]).to_dicts()
    # The dialogues' means are 3, 3 and 4, so the standard error is 1/3. Student's t for 2 degrees of freedom is 4.303.
    assert (row["mean"], row["low"], row["high"]) == pytest.approx(
        (10 / 3, 10 / 3 - 4.303 / 3, 10 / 3 + 4.303 / 3), 1e-3
    )
    assert (row["answers"], row["dialogues"], row["raters"]) == (4, 3, 2)
    choices = pl.DataFrame(answers | {"other_run": "omega", "outcome": ["win", "tie", "win", "loss"]})
    rates = dict(summarize_ratings(choices, ["empathy"]).select("measure", "mean").rows())
    assert rates == pytest.approx({"win": 1 / 2, "loss": 1 / 3, "tie": 1 / 6})


def test_rating_page_is_blind_and_survives_server_restart(workspace_copy, browser):
    create_stub_study(workspace_copy)
    command = ("rate", "serve", "study", "-w", workspace_copy.path)
    response_bodies = []

    def submit_scores(page, number):
        expect(page.locator("#count")).to_have_text(f"Item {number} of 6")
        word, markup = page.locator(".reply").text_content().split(" ", 1)
        assert markup == HTML_INJECTION_TEXT
        for steps in (4 if word == "good" else 1, 2, 3):  # arrow key presses, starting from a score of 1
            for key in ["Tab", *["ArrowRight"] * steps]:
                page.keyboard.press(key)
        page.keyboard.press("Enter")

    def log_in(page, name):
        page.get_by_label("Your name").fill(name)
        page.keyboard.press("Enter")

    with start_server(*command) as (client, process), open_page(browser, client, 375) as page:
        page.on(
            "requestfinished",
            lambda request: request.method == "POST" and response_bodies.append(request.response().text()),
        )
        log_in(page, "Rater One")
        for number in (1, 2):
            submit_scores(page, number)
        expect(page.locator("#count")).to_have_text("Item 3 of 6")
        process.kill()
        process.wait()
        submit_scores(page, 3)
        expect(page.get_by_role("alert")).to_contain_text("is not responding")
        with start_server(*command, port=client.base_url.port):
            page.keyboard.press("Enter")
            submit_scores(page, 4)
            expect(page.locator("#count")).to_have_text("Item 5 of 6")
            page.reload()
            log_in(page, "rater one")
            for number in (5, 6):
                submit_scores(page, number)
            expect(page.locator("#count")).to_contain_text("All 6 are done")
    assert len(response_bodies) >= 6
    assert not re.search("alpha|omega", "".join(response_bodies))
    rows = json.loads(run_cli("rate", "summary", "study", "-w", workspace_copy.path, "--format", "json").stdout)
    assert [row["mean"] for row in rows] == [5, 3, 4, 2, 3, 4]
    assert {(row["answers"], row["raters"]) for row in rows} == {(3, 1)}


def test_rating_page_accepts_api_key_and_changed_choice(workspace_copy, browser):
    run_cli("rate", "new", "study", "alpha", "omega", "--pairs", "--dialogues", 1, "-w", workspace_copy.path)
    (item,) = workspace_copy.study("study").items
    with (
        start_server("rate", "serve", "study", "-w", workspace_copy.path, key=API_KEY) as (client, _),
        open_page(browser, client, 1200) as page,
    ):
        page.on("dialog", lambda dialog: dialog.accept(API_KEY))
        page.get_by_label("Your name").fill("one")
        page.get_by_role("button", name="Start").click()
        page.get_by_label("A tie").check()
        page.get_by_role("button", name="Save").click()
        page.get_by_role("button", name="Change my last answer").click()
        expect(page.get_by_label("A tie")).to_be_checked()
        side = page.locator(".reply").all_text_contents().index(item.other_reply)
        page.get_by_label(f"Reply {'AB'[side]}").check()
        page.get_by_role("button", name="Save").click()
        expect(page.locator("#count")).to_contain_text("are done")
    assert workspace_copy.query("select rater, run, outcome from ratings").rows() == [("one", "alpha", "loss")]
