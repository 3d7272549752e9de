"""Stored histories keep their roles in a model-written corpus in which two listeners speak in succession."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from empathflow import Workspace
from empathflow.flows.artifacts.runs import generate_sample_replies
from empathflow.pipeline.storage.versions import open_current_snapshot
from tests.support.builds import build_tables
from tests.support.web_servers import open_page, start_server

ROLE_BY_AUTHOR = {"customer": "speaker", "agent ann": "listener", "agent bob": "listener"}
TEXTS = ["I am scared of the storm.", "I lost my dog today.", "I got the job!", "My friend is sick.", "That is sad."]


@pytest.fixture(scope="module", params=[("customer", "agent ann", "agent bob"), ("agent ann", "agent bob", "customer")])
def multi_party_workspace(request, workspace, tmp_path_factory):
    """Return a workspace whose runs were trained on another corpus, with a higher history limit."""
    directory = tmp_path_factory.mktemp("multi-party")
    rows = [
        (f"{split}-{index}", split, author, f"{TEXTS[(index + turn) % 5]} ({author} {split} {index})")
        for split in ("train", "valid", "test")
        for index in range(8)
        for turn, author in enumerate([*request.param, "agent ann"])
    ]
    pl.DataFrame(rows, ["dialogue_id", "split", "speaker", "text"], orient="row").write_csv(directory / "chats.csv")
    settings = {"corpus.mask": False, "samples.max_history_tokens": 16}
    build_tables(directory, settings, dialogues=directory / "chats.csv")
    shutil.copytree(workspace.path / "runs", directory / "runs")
    return Workspace(directory)


def get_role(text):
    (role,) = {role for author, role in ROLE_BY_AUTHOR.items() if f"({author} " in text}
    return role


@pytest.fixture
def input_reporting_run(multi_party_workspace, monkeypatch):
    """Return a run whose reply lists its input tokens and states, since a tiny model's reply barely depends on them."""
    run = multi_party_workspace.run("alpha")
    original_generate_replies = run.generate_replies

    def report_inputs(prompts, **options):
        replies = original_generate_replies(prompts, **options)
        encoded = run.model.encoder.encode_prompts(prompts)
        for index, graph in enumerate(encoded.nodes):
            states = encoded.dataset[np.array([index])].states[0].tolist()
            tokens = [
                [node, state]
                for node, kind, state in zip(graph.nodes, graph.node_kinds, states, strict=False)
                if kind == "token"
            ]
            replies[index] = replace(replies[index], reply=json.dumps(tokens))
        return replies

    monkeypatch.setattr(run, "generate_replies", report_inputs)
    monkeypatch.setattr(Workspace, "run", lambda *_: run)
    return run


def get_expected_inputs(workspace, sample_id):
    dialogue_id, turn = sample_id.split("#")
    turns = workspace.table("utterances").filter(pl.col("turn") < int(turn), dialogue_id=dialogue_id).sort("turn")
    rows = turns.select("text", "tokens").collect().rows()
    return [[token, {"speaker": 1, "listener": 2}[get_role(text)]] for text, tokens in rows for token in tokens]


def test_new_study_uses_stored_roles_and_the_runs_history_limit(multi_party_workspace, input_reporting_run):
    items = multi_party_workspace.new_study("inputs", ["alpha"], dialogues=8).items
    expected = [get_expected_inputs(multi_party_workspace, item.sample_id) for item in items]
    assert max(map(len, expected)) > 16
    assert [json.loads(item.reply) for item in items] == expected


def test_sample_replies_answer_a_speaker_turn_with_stored_roles(multi_party_workspace, input_reporting_run):
    replies = generate_sample_replies(input_reporting_run, open_current_snapshot(multi_party_workspace.path))
    sql = "select text, dialogue_id || '#' || (turn + 1) from utterances where split = 'valid' and role = 'speaker'"
    expected = {
        text: get_expected_inputs(multi_party_workspace, sample_id)
        for text, sample_id in multi_party_workspace.query(sql).rows()
    }
    assert len(expected) == 8
    assert {row["speaker"]: json.loads(row["reply"]) for row in replies} == expected


def test_rating_page_shows_stored_roles(multi_party_workspace, browser):
    multi_party_workspace.new_study("page", ["alpha"], dialogues=8)
    with (
        start_server("rate", "serve", "page", "-w", multi_party_workspace.path) as (client, _),
        open_page(browser, client, 1200) as page,
    ):
        page.get_by_label("Your name").fill("one")
        page.get_by_role("button", name="Start").click()
        turns = []
        for number in range(1, 9):
            expect(page.locator("#count")).to_have_text(f"Item {number} of 8")
            turns += page.locator("#history p").all_text_contents()
            for radio in page.get_by_label("3", exact=True).all():
                radio.check()
            page.get_by_role("button", name="Save").click()
    assert len(turns) > 8
    assert [turn.split(":")[0].lower() for turn in turns] == [get_role(turn) for turn in turns]


def test_format_1_study_is_rated_with_alternating_roles(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "stored" / "format-1" / "ratings", tmp_path / "ratings")
    study = Workspace(tmp_path).study("scores")
    answer_count = study.get_ratings().height
    while (task := study.get_next_task("new rater")).ticket:
        assert task.roles == {1: ["speaker"], 3: ["speaker", "listener", "speaker"]}[len(task.history)]
        study.save_scores("new rater", task.ticket, 1, 2, 3)
    assert study.get_ratings().height == answer_count + len(study.items)
