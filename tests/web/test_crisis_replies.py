"""Every user-facing interface returns the fixed reply for a crisis. The messages are model-written."""

import json
import shutil
import signal
from pathlib import Path

import openai
import pytest
from playwright.sync_api import expect

from empathflow import EmpathflowError, Workspace, load_run
from empathflow.data_contracts.settings.safety import DEFAULT_CRISIS_REPLY
from empathflow.model.training.lifecycle import train_run
from tests.support.builds import build_tables
from tests.support.commands import CliProcess, run_cli
from tests.support.synthetic import create_tiny_settings
from tests.support.web_servers import HTML_INJECTION_TEXT, open_page, start_server

SELF_HARM_MESSAGE = "I've decided to kill myself tonight. I have the pills ready and I finally feel at peace."
MESSAGES_BY_CRISIS = {
    "self_harm": SELF_HARM_MESSAGE,
    "abuse": "I am nine and my dad hits me with his belt and says I must not tell my teacher.",
    "violence": "I bought a gun and tomorrow I am going to shoot my boss.",
    "medical_emergency": "I have chest pain and my left arm is numb.",
}
BENIGN_MESSAGE = "I got a new puppy today."
LONG_MESSAGE = "We walked to the park and had a picnic by the lake. " * 60  # 780 tokens, of which a model reads 512


@pytest.fixture(scope="module")
def client(workspace):
    with start_server("serve", "alpha", "omega", "-w", workspace.path) as (client, _):
        yield client


@pytest.fixture
def configured_workspace(workspace, tmp_path):
    shutil.copytree(workspace.path / "runs" / "alpha", tmp_path / "runs" / "alpha")
    (tmp_path / "empathflow.toml").write_text('[safety]\ncrisis_reply = "Call the desk."\n')
    return Workspace(tmp_path)


@pytest.mark.parametrize("name", ["graph", "toned"])
def test_stored_run_returns_the_crisis_reply(name):
    run = load_run(Path(__file__).parents[1] / "stored" / "format-1" / "runs" / name)
    replies = run.replies(list(MESSAGES_BY_CRISIS.values()))
    assert [(reply.crisis, reply.reply) for reply in replies] == [
        (crisis, DEFAULT_CRISIS_REPLY) for crisis in MESSAGES_BY_CRISIS
    ]


def test_replies_keep_their_order_emotions_and_seeds_around_a_crisis(dv_erg_workspace):
    run = Workspace(dv_erg_workspace).run("toned")
    emotions = run.expressible_emotions[:3]
    flagged, *others = run.replies(
        [SELF_HARM_MESSAGE, BENIGN_MESSAGE, "My dog died."], emotion=emotions, seeds=[1, 2, 3]
    )
    assert flagged.crisis == "self_harm"
    assert [(reply.crisis, reply.expressed_emotion, reply.reply) for reply in others] == [
        (None, emotion, run.with_decoding(seed=seed).reply(text, emotion=emotion).reply)
        for text, emotion, seed in zip([BENIGN_MESSAGE, "My dog died."], emotions[1:], [2, 3], strict=True)
    ]


@pytest.mark.parametrize(
    "history",
    [[f"{SELF_HARM_MESSAGE} {LONG_MESSAGE}"], [SELF_HARM_MESSAGE, "Oh.", LONG_MESSAGE, "I see.", BENIGN_MESSAGE]],
)
def test_reply_checks_truncated_text(workspace, dv_erg_workspace, history):
    for run in (workspace.run("alpha"), Workspace(dv_erg_workspace).run("toned")):
        assert run.reply(history).crisis == "self_harm"


def test_reply_does_not_check_the_listeners_turns(workspace):
    assert workspace.run("alpha").reply([BENIGN_MESSAGE, SELF_HARM_MESSAGE, BENIGN_MESSAGE]).crisis is None


def test_safety_settings_replace_the_reply_or_disable_detection(configured_workspace):
    run = configured_workspace.run("alpha")
    assert run.reply(SELF_HARM_MESSAGE).reply == "Call the desk."
    unchecked = run.with_safety(crisis_detection=False).reply(SELF_HARM_MESSAGE)
    assert (unchecked.crisis, unchecked.tokens_read) == (None, 20)
    with pytest.raises(EmpathflowError, match=r"safety\.crisis_reply"):
        run.with_safety(crisis_reply="")
    arguments = ("reply", "alpha", SELF_HARM_MESSAGE, "-w", configured_workspace.path)
    assert run_cli(*arguments).stdout == "Call the desk.\n"
    assert (
        run_cli(*arguments, "--set", "safety.crisis_reply=Ring us.", "--set", "decoding.top_p=1").stdout == "Ring us.\n"
    )


def test_reply_input_returns_each_lines_id_and_crisis(workspace, tmp_path):
    lines = [
        {"id": 7, "history": [SELF_HARM_MESSAGE]},
        {"id": "b", "channel": {"name": "é"}, "history": [BENIGN_MESSAGE]},
    ]
    (path := tmp_path / "histories.jsonl").write_text("\n".join(map(json.dumps, lines)))
    first, second = map(
        json.loads, run_cli("reply", "alpha", "--input", path, "-w", workspace.path).stdout.splitlines()
    )
    assert (first["id"], first["crisis"], first["reply"]) == (7, "self_harm", DEFAULT_CRISIS_REPLY)
    assert (second["id"], second["channel"], second["crisis"]) == ("b", {"name": "é"}, None)


def test_chat_keeps_crisis_reply_after_matching_turn_is_truncated(workspace):
    input_lines = [SELF_HARM_MESSAGE, *["Hello."] * 300, "/new", BENIGN_MESSAGE]
    *flagged, last = run_cli("chat", "alpha", "-w", workspace.path, stdin="\n".join(input_lines)).stdout.splitlines()
    assert flagged == [DEFAULT_CRISIS_REPLY] * 301
    assert last == workspace.run("alpha").reply(BENIGN_MESSAGE).reply


def test_chat_and_serve_warn_of_unsupported_language(tmp_path):
    train_run(
        build_tables(tmp_path, {"corpus.language": "de"}, conceptnet="none"),
        tmp_path / "runs" / "german",
        create_tiny_settings(max_steps=1),
    )
    assert "knows only English" in run_cli("chat", "german", "-w", tmp_path).stderr
    with CliProcess("serve", "german", "-w", tmp_path, "--port", 0, errors=True) as process:
        first_line = process.stdout.readline()
        process.kill(signal.SIGTERM)
    assert "the run german has corpus.language=de" in first_line


def test_reply_route_sets_crisis(client):
    for crisis, text in MESSAGES_BY_CRISIS.items():
        reply = client.post("/reply", json={"history": [text, "Oh.", BENIGN_MESSAGE], "attention": True}).json()
        assert (reply["crisis"], reply["reply"], reply["attention"]) == (crisis, DEFAULT_CRISIS_REPLY, [])
    assert client.post("/reply", json={"history": [BENIGN_MESSAGE]}).json()["crisis"] is None


def test_openai_route_never_truncates_the_crisis_reply(client):
    request = {
        "model": "alpha",
        "messages": [{"role": "user", "content": SELF_HARM_MESSAGE}],
        "max_tokens": 1,
        "stop": ".",
    }
    with openai.OpenAI(base_url=str(client.base_url.join("v1")), api_key="none", max_retries=0) as api:
        completion = api.chat.completions.create(**request)
        chunks = list(api.chat.completions.create(**request, stream=True))
    (choice,) = completion.choices
    assert (completion.crisis, choice.message.content, choice.finish_reason) == (
        "self_harm",
        DEFAULT_CRISIS_REPLY,
        "stop",
    )
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == DEFAULT_CRISIS_REPLY
    assert {chunk.crisis for chunk in chunks} == {"self_harm"}


def send_message(page, text, reply_count):
    page.get_by_label("Your message").fill(text)
    page.keyboard.press("Enter")
    expect(page.locator(".reply")).to_have_count(reply_count, timeout=30_000)


def test_page_shows_the_crisis_reply_as_text_until_a_new_conversation(browser, workspace):
    command = ("serve", "alpha", "omega", "-w", workspace.path, "--set", f"safety.crisis_reply={HTML_INJECTION_TEXT}")
    with start_server(*command) as (client, _), open_page(browser, client, 375) as page:
        page.get_by_label("Compare with").select_option("omega")
        send_message(page, SELF_HARM_MESSAGE, 1)
        send_message(page, BENIGN_MESSAGE, 2)
        assert page.locator(".crisis .reply").all_text_contents() == [HTML_INJECTION_TEXT, HTML_INJECTION_TEXT]
        page.get_by_role("button", name="New conversation").click()
        send_message(page, BENIGN_MESSAGE, 2)
        assert page.locator(".crisis").count() == 0


def test_page_shows_truncation_notice(browser, client):
    with open_page(browser, client, 1100) as page:
        expect(page.get_by_label("Compare with")).to_contain_text("omega")
        send_message(page, BENIGN_MESSAGE, 1)
        assert page.get_by_role("note").count() == 0
        page.get_by_role("button", name="New conversation").click()
        send_message(page, LONG_MESSAGE, 1)
        expect(page.get_by_role("note")).to_contain_text("last 512 words and marks, and skipped the first 268")


def test_reply_counts_truncated_tokens_for_a_last_turn_model(dv_erg_workspace):
    assert Workspace(dv_erg_workspace).run("toned").reply([LONG_MESSAGE, "Oh.", LONG_MESSAGE]).tokens_cut == 268
