"""The application of `empathflow serve`."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from fastapi import Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field, create_model
from starlette.types import ASGIApp

from empathflow.data_contracts.settings.training import DecodingSettings
from empathflow.model.inference.run import Run
from empathflow.model.interfaces import Reply
from empathflow.pipeline.safety.detector import warn_of_unknown_language
from empathflow.rendering.graph_svg import draw_graph
from empathflow.web.batcher import RequestBatcher, validate_request_history
from empathflow.web.metrics import ServerMetrics
from empathflow.web.middleware import SecurityMiddleware
from empathflow.web.openai_api import add_completion_routes
from empathflow.web.server import STATIC_DIRECTORY, create_app_with_page, create_file_response

_OPTIONAL_DECODING_FIELDS: dict[str, Any] = {
    field.name: (field.type, Field(None, **field.metadata)) for field in fields(DecodingSettings)
}
Decoding = create_model("Decoding", __config__={"extra": "forbid", "allow_inf_nan": False}, **_OPTIONAL_DECODING_FIELDS)


class ConversationRequest(BaseModel, extra="forbid"):
    history: list[str] = Field(description="The turns, oldest first. Roles alternate, and the last is the speaker.")
    run: str | None = Field(None, description="The run's name. Default: the first served run.")


class GenerateReplyRequest(ConversationRequest):
    emotion: str | None = Field(
        None, description="For dv-erg: the reply's emotion. Default: one that its mapping allows."
    )
    decoding: Decoding | None = Field(None, description="Overrides the run's settings.")  # type: ignore[valid-type]
    attention: bool = Field(False, description="Include each token's attention and copy weights.")


def create_reply_app(runs: Sequence[Run], api_key: str | None) -> ASGIApp:
    app = create_app_with_page("chat.html")
    metrics = ServerMetrics()
    batcher = RequestBatcher(runs, metrics.batch_size.observe)
    for run in runs:
        warn_of_unknown_language(run.name, run.settings.corpus.language)

    # Each route's `name` determines its operationId in openapi.json.
    @app.post("/reply", name="reply")
    async def generate_reply(request: GenerateReplyRequest) -> Reply:
        """Generate a reply to the last turn of a history."""
        run = batcher.resolve_run(request.run, dict(request.decoding or {}))
        return await batcher.generate_reply(run, request.history, emotion=request.emotion, attention=request.attention)

    @app.post("/graph", name="graph", response_class=Response, responses={200: {"content": {"image/svg+xml": {}}}})
    def render_graph(request: ConversationRequest) -> Response:
        """Draw a history's context graph, as SVG."""
        run = batcher.resolve_run(request.run, {})
        display_graph = run.build_display_graph(validate_request_history(request.history))
        return Response(draw_graph(display_graph), media_type="image/svg+xml")

    add_completion_routes(app, batcher)

    @app.get("/health", name="health")
    async def get_health() -> dict[str, str]:
        """Report that the server is ready. It responds only after the runs are loaded."""
        return {"status": "ok"}

    @app.get("/metrics", name="prometheus_metrics", response_class=Response)
    async def get_metrics() -> Response:
        """Return request counts, request durations and batch sizes in the Prometheus format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    app.get("/docs", include_in_schema=False)(lambda: create_file_response(STATIC_DIRECTORY / "docs.html"))
    return metrics.wrap_app(SecurityMiddleware(app, api_key))
