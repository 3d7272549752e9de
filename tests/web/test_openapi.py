"""Real error responses, validated against `openapi.json`."""

import asyncio

import httpx
import jsonschema
import pytest

from empathflow.web import middleware
from empathflow.web.batcher import RequestBatcher
from empathflow.web.rating_api import create_rating_app
from empathflow.web.reply_api import create_reply_app
from tests.support.web_servers import API_KEY

JSON_HEADERS = {"Content-Type": "application/json"}
AUTHORIZED_HEADERS = JSON_HEADERS | {"Authorization": f"Bearer {API_KEY}"}
MESSAGES = [{"role": "user", "content": "Hello."}]


async def generate_stalled_body():
    yield b"{"
    await asyncio.Event().wait()


def send_request(app, method, path, headers=AUTHORIZED_HEADERS, **options):
    async def send():
        transport = httpx.ASGITransport(app, raise_app_exceptions=False)
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            return await asyncio.wait_for(client.request(method, path, headers=headers, **options), 60)

    return asyncio.run(send())


def validate_response(document, operation, response):
    declared_response = operation["responses"][str(response.status_code)]
    schema = declared_response["content"][response.headers["Content-Type"]]["schema"]
    jsonschema.validate(response.json(), schema | {"components": document["components"]})
    for name, header in declared_response["headers"].items():
        jsonschema.validate(response.headers[name], header["schema"])


def collect_errors(app, method, path, monkeypatch):
    """Return the error responses to one request for each cause, except a failure of the server."""
    unknown_run = {"model": "absent", "messages": MESSAGES} if "/v1/" in path else {"run": "absent", "history": ["Hi."]}
    requests = [
        {"headers": JSON_HEADERS},
        {"headers": AUTHORIZED_HEADERS | {"Origin": "null"}},
        {"content": b" " * (2**20 + 1)},
        {"content": "[" * 100_000},
        {"content": "{"},
        {"json": {}},
        {"json": unknown_run},
    ]
    responses = [send_request(app, method, path, **options) for options in requests]
    with monkeypatch.context() as patch:
        patch.setattr(middleware, "MAX_IN_FLIGHT_REQUESTS", 0)
        responses.append(send_request(app, method, path, json={}))
        patch.setattr(middleware, "BODY_TIMEOUT_SECONDS", 0.01)
        responses.append(send_request(app, method, path, content=generate_stalled_body()))
    return [response for response in responses if response.is_error]


@pytest.mark.parametrize(("command", "operation_count"), [("serve", 7), ("rate serve", 3)])
def test_openapi_lists_exactly_the_errors_that_are_sent(workspace, monkeypatch, command, operation_count):
    app = (
        create_reply_app([workspace.run("alpha")], API_KEY) if command == "serve" else create_rating_app(None, API_KEY)
    )
    response = send_request(app, "get", "/openapi.json")
    assert "ValidationError" not in response.text
    document = response.json()
    assert send_request(app, "get", "/openapi.json").json() == document
    operations = [(path, *item) for path, methods in document["paths"].items() for item in methods.items()]
    assert len(operations) == operation_count
    for path, method, operation in operations:
        errors = collect_errors(app, method, path.format(name="absent"), monkeypatch)
        assert {str(error.status_code) for error in errors} == operation["responses"].keys() - {"200", "500"}, path
        for error in errors:
            validate_response(document, operation, error)


def test_openapi_describes_a_server_failure(workspace, monkeypatch):
    app = create_reply_app([workspace.run("alpha")], API_KEY)
    document = send_request(app, "get", "/openapi.json").json()
    monkeypatch.setattr(RequestBatcher, "resolve_run", lambda *_: 1 / 0)
    response = send_request(app, "post", "/reply", json={"history": ["Hi."]})
    assert response.status_code == 500
    validate_response(document, document["paths"]["/reply"]["post"], response)
