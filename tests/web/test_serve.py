import asyncio
import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import httpx
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from empathflow import EmpathflowError, Workspace
from empathflow.data_contracts.settings.training import DecodingSettings
from empathflow.web.middleware import MAX_IN_FLIGHT_REQUESTS
from empathflow.web.openai_api import ChatCompletionRequest
from empathflow.web.reply_api import create_reply_app
from empathflow.web.server import open_listener
from tests.support.commands import wait_until
from tests.support.web_servers import API_KEY, HTML_INJECTION_TEXT, open_page, start_server

HISTORY = ["My dog died.", "Oh no.", "I miss him so much."]
MESSAGES = [{"role": role, "content": text} for role, text in zip(("user", "assistant", "user"), HISTORY, strict=True)]
JSON_HEADERS = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def client(workspace, dv_erg_workspace):
    with start_server("serve", "alpha", "omega", dv_erg_workspace / "runs" / "toned", "-w", workspace.path) as (
        client,
        _,
    ):
        yield client


@pytest.fixture(scope="module")
def run(workspace):
    return workspace.run("alpha")


@pytest.fixture(scope="module")
def openai_client(client):
    with openai.OpenAI(base_url=str(client.base_url.join("v1")), api_key="none", max_retries=0) as client_instance:
        yield client_instance


def get_metric_samples(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_reply_route_matches_the_python_api(client, run, workspace):
    reply = client.post("/reply", json={"history": HISTORY}).json()
    expected = asdict(run.reply(HISTORY))
    assert reply.pop("emotion_probabilities") == pytest.approx(expected.pop("emotion_probabilities"), abs=2e-4)
    assert reply == expected | {"emotion_probability": pytest.approx(expected["emotion_probability"], abs=2e-4)}
    assert reply["tokens_read"] == 4 + 3 + 6
    other = client.post("/reply", json={"history": HISTORY, "run": "omega", "decoding": {"strategy": "beam"}}).json()
    assert other["reply"] == workspace.run("omega").with_decoding(strategy="beam").reply(HISTORY).reply
    assert (other["emotion"], other["emotion_probabilities"]) == (None, {})


def test_batched_requests_keep_their_emotions(client, openai_client, dv_erg_workspace):
    def request_reply(emotion):
        return client.post("/reply", json={"history": HISTORY, "run": "toned", "emotion": emotion})

    run = Workspace(dv_erg_workspace).run("toned")
    emotions = [None, "no such thing", *run.record.emotions]
    with ThreadPoolExecutor(len(emotions)) as pool:
        default_response, error_response, *emotion_responses = pool.map(request_reply, emotions)
    assert (default_response.json()["expressed_emotion"], error_response.status_code) == (
        run.reply(HISTORY).expressed_emotion,
        422,
    )
    expected = [(emotion, run.reply(HISTORY, emotion=emotion).reply) for emotion in emotions[2:]]
    assert [
        (response.json()["expressed_emotion"], response.json()["reply"]) for response in emotion_responses
    ] == expected
    completion = openai_client.chat.completions.create(
        model="toned", messages=MESSAGES, extra_body={"emotion": emotions[-1]}
    )
    assert completion.choices[0].message.content == expected[-1][1]
    assert "Only a dv-erg" in client.post("/reply", json={"history": HISTORY, "emotion": emotions[-1]}).text


def test_batched_requests_keep_their_seeds(client, run):
    def request_reply(seed):
        return client.post("/reply", json={"history": HISTORY[: 1 + seed % 3], "decoding": {"seed": seed}}).json()[
            "reply"
        ]

    before = get_metric_samples(client)
    with ThreadPoolExecutor(24) as pool:
        replies = list(pool.map(request_reply, range(48)))
    assert replies == [run.with_decoding(seed=seed).reply(HISTORY[: 1 + seed % 3]).reply for seed in range(48)]
    assert len(set(replies)) > 24
    increments = {key: value - before.get(key, 0) for key, value in get_metric_samples(client).items()}
    assert increments["empathflow_requests_total", "/reply", "200"] == increments["empathflow_batch_size_sum",] == 48
    assert increments["empathflow_batch_size_count",] < 48


def test_openai_client_works_with_and_without_streaming(openai_client, run):
    assert [model.id for model in openai_client.models.list()] == ["alpha", "omega", "toned"]
    expected = run.with_decoding(seed=7).reply(HISTORY)
    request = {"model": "alpha", "messages": [{"role": "system", "content": "Be kind."}, *MESSAGES], "seed": 7}
    completion = openai_client.chat.completions.create(**request, max_tokens=4096)
    assert completion.choices[0].message.content == expected.reply
    assert completion.usage.total_tokens == 13 + len(expected.tokens)
    *chunks, last = openai_client.chat.completions.create(
        **request, stream=True, stream_options={"include_usage": True}
    )
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected.reply
    assert (chunks[-1].choices[0].finish_reason, last.usage) == (completion.choices[0].finish_reason, completion.usage)


def test_openai_options_are_applied(openai_client, run):
    def request_choice(messages=MESSAGES, **options):
        return openai_client.chat.completions.create(model="alpha", messages=messages, **options).choices[0]

    assert request_choice(temperature=0).message.content == run.with_decoding(strategy="greedy").reply(HISTORY).reply
    truncated = request_choice(max_completion_tokens=2)
    assert (truncated.message.content, truncated.finish_reason) == (
        run.with_decoding(max_tokens=2).reply(HISTORY).reply,
        "length",
    )
    assert request_choice(stop=" ").message.content == run.reply(HISTORY).reply.split()[0]
    consecutive_user_messages = [MESSAGES[0], {"role": "user", "content": [{"type": "text", "text": HISTORY[2]}]}]
    assert request_choice(consecutive_user_messages).message.content == run.reply(f"{HISTORY[0]} {HISTORY[2]}").reply


@pytest.mark.parametrize(
    ("options", "strategy"), [({}, None), ({"temperature": 1}, "nucleus"), ({"top_p": 0}, "greedy")]
)
def test_openai_sampling_options_override_the_runs_strategy(options, strategy):
    overrides = ChatCompletionRequest(model="alpha", messages=MESSAGES, **options).get_decoding_overrides(
        DecodingSettings(strategy="beam")
    )
    assert overrides.get("strategy") == strategy


def test_openai_client_parses_error_responses(openai_client):
    with pytest.raises(openai.NotFoundError, match="Did you mean") as raised:
        openai_client.chat.completions.create(model="alpah", messages=MESSAGES)
    assert raised.value.code == "model_not_found"
    with pytest.raises(openai.BadRequestError) as raised:
        openai_client.chat.completions.create(model="alpha", messages=MESSAGES, n=2)
    assert (raised.value.param, raised.value.type) == ("n", "invalid_request_error")
    with pytest.raises(openai.BadRequestError, match="the last must be"):
        openai_client.chat.completions.create(model="alpha", messages=MESSAGES[:2])


@pytest.mark.parametrize(
    ("options", "status", "messages"),
    [
        ({"json": {"history": []}}, 422, "empty"),
        ({"json": {"history": ["Hi.", " "]}}, 422, "Turn 2 is empty"),
        ({"json": {"history": ["Hi."] * 1001}}, 422, "1,000 turns"),
        ({"json": {"history": ["a " * 100_001]}}, 422, "200,000 characters"),
        ({"json": {"history": HISTORY, "decoding": {"top_p": 2}}}, 422, "decoding.top_p"),
        ({"json": {"history": HISTORY, "decoding": {"strategy": "beam", "max_tokens": 1000}}}, 422, "beam_size"),
        ({"json": {"history": HISTORY, "histroy": 1}}, 422, "histroy"),
        ({"json": {"history": HISTORY, "run": ""}}, 404, "alpha, omega"),
        ({"content": '{"history": ["\\ud800"]}', "headers": JSON_HEADERS}, 422, "UTF-8|unicode"),
        ({"content": "{", "headers": JSON_HEADERS}, 422, "JSON object"),
        ({"content": "[" * 100_000, "headers": JSON_HEADERS}, 400, "parsing"),
        ({"content": '{"history": ["Hi."]}', "headers": {"Content-Type": "text/plain"}}, 422, "Content-Type"),
        ({"content": b" " * (2**20 + 1)}, 413, "bytes"),
        ({"content": [b" " * 2**20, b" "]}, 413, "bytes"),
        ({"json": {"history": HISTORY}, "headers": {"Host": "localhost.example"}}, 403, "localhost"),
        ({"json": {"history": HISTORY}, "headers": {"Origin": "http://127.0.0.1:1"}}, 403, "origins"),
        ({"json": {"history": HISTORY}, "headers": {"Origin": "null"}}, 403, "origins"),
    ],
)
def test_error_response_names_its_cause(client, options, status, messages):
    response = client.post("/reply", **options)
    assert response.status_code == status
    assert any(message in response.json()["error"]["message"] for message in messages.split("|"))


TEXTS = st.text(st.characters(exclude_categories=()), max_size=8)
JSON_VALUES = (
    st.none() | st.booleans() | st.integers() | st.floats() | TEXTS | st.dictionaries(TEXTS, TEXTS, max_size=2)
)
FIELD_NAMES = st.sampled_from(
    ["seed", "top_p", "temperature", "max_tokens", "min_tokens", "no_repeat_ngram", "stop", "run"]
)


@settings(max_examples=50)
@given(st.lists(TEXTS, min_size=1, max_size=2), st.dictionaries(FIELD_NAMES | TEXTS, JSON_VALUES, max_size=2))
def test_arbitrary_body_never_causes_a_server_error(client, turns, options):
    bodies = [
        ("/reply", {"history": turns, "attention": True}),
        ("/reply", {"history": HISTORY, "decoding": options}),
        ("/graph", {"history": turns, **options}),
        ("/v1/chat/completions", {"model": "alpha", "messages": [{"role": "user", "content": turns[0]}], **options}),
    ]
    for path, body in bodies:
        response = client.post(path, content=json.dumps(body), headers=JSON_HEADERS)
        assert response.status_code == 200 or (response.status_code < 500 and response.json()["error"]["message"])


def test_requests_beyond_the_in_flight_limit_get_503(run):
    async def send_concurrent_requests():
        transport = httpx.ASGITransport(create_reply_app([run], None))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as async_client:
            responses = await asyncio.gather(
                *(async_client.post("/reply", json={"history": HISTORY}) for _ in range(300))
            )
            return [
                response.status_code
                for response in [*responses, await async_client.post("/reply", json={"history": HISTORY})]
            ]

    assert asyncio.run(send_concurrent_requests()) == [200] * MAX_IN_FLIGHT_REQUESTS + [503] * (
        300 - MAX_IN_FLIGHT_REQUESTS
    ) + [200]


def test_server_requires_api_key_and_finishes_requests_on_shutdown(workspace):
    with start_server("serve", "alpha", "-w", workspace.path, key=API_KEY) as (client, process):
        statuses = [client.get(path).status_code for path in ("/", "/health", "/v1/models", "/metrics")]
        assert statuses == [200, 200, 401, 401]
        assert client.get("/v1/models", headers={"Authorization": f"Bearer {API_KEY}x"}).status_code == 401
        client.headers.update({"Authorization": f"Bearer {API_KEY}", "Host": "replies.example"})

        def is_connection_refused():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", client.base_url.port)) != 0

        def generate_slow_body():
            yield b'{"history": '
            wait_until(lambda: get_metric_samples(client)["empathflow_requests_under_way",] == 2)
            process.kill(signal.SIGTERM)
            wait_until(is_connection_refused)
            yield b'["Hello."]}'

        assert client.post("/reply", content=generate_slow_body(), headers=JSON_HEADERS).json()["reply"]
        process.wait(30)


def test_server_rejects_unsafe_or_invalid_configuration(workspace, run, client, monkeypatch):
    monkeypatch.delenv("EMPATHFLOW_API_KEY", raising=False)
    for host in ("0.0.0.0", "", "::"):
        with pytest.raises(EmpathflowError, match="Set EMPATHFLOW_API_KEY"), open_listener(host, 0):
            pass
    with pytest.raises(EmpathflowError, match="in use"), open_listener("127.0.0.1", client.base_url.port):
        pass
    monkeypatch.setenv("EMPATHFLOW_API_KEY", "short")
    with pytest.raises(EmpathflowError, match="at least 16"), open_listener("127.0.0.1", 0):
        pass
    with pytest.raises(EmpathflowError, match="only labels emotions"):
        create_reply_app([workspace.run("labeller")], None)
    with pytest.raises(EmpathflowError, match="same name"):
        create_reply_app([run, run], None)


def test_chat_page_works_by_keyboard_on_a_narrow_screen(browser, client, run, workspace):
    with open_page(browser, client, 375) as page:
        page.get_by_label("Compare with").select_option("omega")
        page.get_by_label("Your message").focus()
        for count, text in enumerate([HTML_INJECTION_TEXT, HISTORY[2]], 1):
            page.keyboard.insert_text(text)
            page.keyboard.press("Enter")
            expect(page.locator(".reply")).to_have_count(2 * count, timeout=30_000)
        runs = (run, workspace.run("omega"))
        first_replies = [served_run.reply(HTML_INJECTION_TEXT).reply for served_run in runs]
        second_replies = [
            served_run.reply([HTML_INJECTION_TEXT, first, HISTORY[2]]).reply
            for served_run, first in zip(runs, first_replies, strict=True)
        ]
        assert page.locator(".reply").all_text_contents() == first_replies + second_replies
        assert page.locator(".speaker").first.text_content() == HTML_INJECTION_TEXT

        card = page.locator(".card").first
        expected = run.reply(HTML_INJECTION_TEXT, attention=True)
        card.locator("summary").press("Enter")
        page.keyboard.press("Tab")
        page.keyboard.press("Tab")
        top_node = max(expected.attention[1:], key=lambda node: node.attention[1])
        expect(card.get_by_role("status")).to_contain_text(f"Attended to “{top_node.node}”")
        expect(card).to_contain_text(f"detected: {expected.emotion}")
        assert card.locator(".graph img").evaluate("image => image.decode().then(() => image.naturalWidth)") >= 640
        assert (page.title(), page.locator("#log b").count()) == ("empathflow", 0)

        page.get_by_role("link", name="API").click()
        expect(page.get_by_role("cell", name="decoding.top_p")).to_be_visible()
        expect(page.get_by_role("cell", name="422", exact=True)).to_have_count(2)  # /reply and /graph
        expect(page.get_by_role("cell", name="error.param")).to_be_visible()


def test_chat_page_lists_emotions_only_for_runs_that_accept_them(browser, client, dv_erg_workspace):
    run = Workspace(dv_erg_workspace).run("toned")
    with open_page(browser, client, 1100) as page:
        expect(page.get_by_label("Compare with")).to_contain_text("toned")
        expect(page.get_by_label("Reply emotion")).to_be_attached()  # a missing element counts as hidden
        expect(page.get_by_label("Reply emotion")).to_be_hidden()
        page.get_by_label("Compare with").select_option("toned")
        page.get_by_label("Reply emotion").select_option(emotion := run.record.emotions[-1])
        page.get_by_label("Your message").fill(HISTORY[0])
        page.keyboard.press("Enter")
        expect(page.locator(".card").nth(1)).to_contain_text(f"reply emotion: {emotion}", timeout=30_000)
        assert page.locator(".reply").nth(1).text_content() == run.reply(HISTORY[0], emotion=emotion).reply
