"""The subset of OpenAI's API that chat front ends use. Each run is exposed as a model."""

import itertools
import json
import re
import time
import uuid
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, BeforeValidator, Field

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings.training import DecodingSettings
from empathflow.model.inference.run import Run
from empathflow.web.batcher import RequestBatcher

MIN_TEMPERATURE = 0.01


class ContentPart(BaseModel):
    type: Literal["text"]
    text: str


def _convert_to_content_parts(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _convert_to_stop_list(stop: object) -> object:
    return [stop] if isinstance(stop, str) else stop


class ChatMessage(BaseModel):
    role: Literal["user", "assistant", "system", "developer"] = Field(
        description="system and developer messages are ignored."
    )
    content: Annotated[
        list[ContentPart] | None, BeforeValidator(_convert_to_content_parts, str | list[ContentPart] | None)
    ] = None

    @property
    def text(self) -> str:
        return " ".join(part.text for part in self.content or []).strip()


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatCompletionRequest(BaseModel):
    """Unknown fields are ignored, because front ends send many."""

    model: str = Field(description="A run's name.")
    messages: list[ChatMessage]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    temperature: float | None = Field(None, ge=0, le=2, description="0 decodes greedily.")
    top_p: float | None = Field(None, ge=0, le=1, description="0 decodes greedily.")
    seed: int | None = None
    max_tokens: int | None = Field(None, ge=1, description="Capped at the run's decoding.max_tokens.")
    max_completion_tokens: int | None = Field(None, ge=1, description="Equivalent to max_tokens.")
    stop: Annotated[list[str] | None, BeforeValidator(_convert_to_stop_list, str | list[str] | None)] = Field(
        None, max_length=16
    )
    n: Literal[1] | None = None
    emotion: str | None = Field(None, description="An extension for dv-erg runs: the reply's emotion.")

    def build_history(self) -> list[str]:
        """Return the turns. Consecutive messages with the same role are joined into one turn."""
        messages = [message for message in self.messages if message.role in ("user", "assistant")]
        if not messages or messages[-1].role != "user" or not messages[-1].text:
            raise EmpathflowError("messages: the last must be a user message with non-empty text.")
        turns = itertools.groupby((message for message in messages if message.text), lambda message: message.role)
        return [" ".join(message.text for message in turn) for _, turn in turns]

    def get_decoding_overrides(self, run_settings: DecodingSettings) -> dict[str, Any]:
        overrides: dict[str, Any] = {
            "max_tokens": min(filter(None, (self.max_tokens, self.max_completion_tokens, run_settings.max_tokens))),
            "seed": self.seed and self.seed % 2**31,
        }
        if 0 in (self.temperature, self.top_p):
            return overrides | {"strategy": "greedy"}
        if self.temperature or self.top_p:
            overrides["strategy"] = "nucleus"
        temperature = self.temperature and max(self.temperature, MIN_TEMPERATURE)
        return overrides | {"temperature": temperature, "top_p": self.top_p}


def add_completion_routes(app: FastAPI, batcher: RequestBatcher) -> None:
    @app.post("/v1/chat/completions", name="chat_completions", response_class=JSONResponse)
    async def create_chat_completion(request: ChatCompletionRequest) -> Response:
        """Create a chat completion. A stream sends one word per chunk, after the whole reply has been generated."""
        run_settings = batcher.resolve_run(request.model, {}).settings.decoding
        run = batcher.resolve_run(request.model, request.get_decoding_overrides(run_settings))
        reply = await batcher.generate_reply(run, request.build_history(), emotion=request.emotion)
        stop_sequences = [] if reply.crisis else request.stop or []  # the crisis reply is never truncated
        text = min((reply.reply.partition(stop)[0] for stop in stop_sequences if stop), key=len, default=reply.reply)
        prompt_token_count = reply.tokens_read
        completion_token_count = len(reply.tokens)
        finish_reason = (
            "length" if completion_token_count == run.settings.decoding.max_tokens and text == reply.reply else "stop"
        )
        usage = {
            "prompt_tokens": prompt_token_count,
            "completion_tokens": completion_token_count,
            "total_tokens": prompt_token_count + completion_token_count,
        }
        common_fields = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": run.name,
            "crisis": reply.crisis,
        }
        if request.stream:
            include_usage = request.stream_options and request.stream_options.include_usage
            return _create_stream_response(common_fields, text, finish_reason, usage if include_usage else None)
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}
        return JSONResponse(common_fields | {"object": "chat.completion", "choices": [choice], "usage": usage})

    @app.get("/v1/models", name="models")
    async def list_models() -> dict[str, Any]:
        """List the served runs."""
        return {"object": "list", "data": [_describe_model(run) for run in batcher.runs.values()]}

    @app.get("/v1/models/{name}", name="model")
    async def get_model(name: str) -> dict[str, Any]:
        """Describe one served run."""
        return _describe_model(batcher.resolve_run(name, {}))


def _create_stream_response(
    common_fields: dict[str, Any], text: str, finish_reason: str, usage: dict[str, int] | None
) -> Response:
    deltas = [
        {"role": "assistant", "content": ""},
        *({"content": word} for word in re.findall(r"\s*\S+|\s+", text)),
        {},
    ]
    chunks: list[dict[str, Any]] = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": None if delta else finish_reason}]}
        for delta in deltas
    ]
    if usage:
        chunks.append({"choices": [], "usage": usage})
    events = [*(json.dumps(common_fields | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks), "[DONE]"]
    return Response("".join(f"data: {event}\n\n" for event in events), media_type="text/event-stream")


def _describe_model(run: Run) -> dict[str, Any]:
    created = int(datetime.fromisoformat(run.record.created).timestamp())
    standard = {"id": run.name, "object": "model", "created": created, "owned_by": "empathflow"}
    return standard | {
        "emotions": run.expressible_emotions,
        "reads_concepts": "concept" in run.get_generator().node_kinds,
    }
