"""Dynamic batching. Requests that arrive while a batch is decoded form the next batch; a single one never waits."""

import asyncio
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

from empathflow.data_contracts.errors import EmpathflowError, create_unknown_name_error
from empathflow.model.inference.run import Run
from empathflow.model.interfaces import Reply
from empathflow.pipeline.graphs.histories import History, validate_history
from empathflow.web.errors import ApiError

MAX_TURNS = 1000
MAX_CHARACTERS = 200_000
MAX_BEAM_TOKENS = 4096
"""The limit on `beam_size * max_tokens`, so that one request cannot block the others for long."""


@dataclass
class _RequestBatch:
    """Requests that differ only in history, emotion and seed."""

    run: Run
    attention: bool
    histories: list[History] = field(default_factory=list)
    emotions: list[str | None] = field(default_factory=list)
    seeds: list[int] = field(default_factory=list)
    replies_future: asyncio.Future[list[Reply]] = field(default_factory=asyncio.Future)

    def generate_replies(self) -> list[Reply]:
        return self.run.replies(self.histories, emotion=self.emotions, attention=self.attention, seeds=self.seeds)


class RequestBatcher:
    """Decodes all batches on one thread, because torch already parallelizes each batch across cores."""

    def __init__(self, runs: Sequence[Run], record_batch_size: Callable[[int], None]) -> None:
        self.runs = {run.name: run for run in runs}
        if len(self.runs) < len(runs):
            raise EmpathflowError("Two of the runs have the same name. Pass each run once, or rename one directory.")
        self._record_batch_size = record_batch_size
        self._pending_batches: dict[Hashable, _RequestBatch] = {}
        self._worker_task: asyncio.Task[None] | None = None
        self._executor = ThreadPoolExecutor(1, "decoding")
        for run in runs:  # warms up each run, and raises for a classifier before any request
            self._executor.submit(run.reply, "Hello.").result()

    def resolve_run(self, name: str | None, decoding: Mapping[str, Any]) -> Run:
        """Return the run `name`, or the first run, with the non-None values of `decoding` applied."""
        if name is not None and name not in self.runs:
            raise ApiError(404, str(create_unknown_name_error("run", name[:100], self.runs)), "model_not_found")
        run = self.runs[name or next(iter(self.runs))]
        run = run.with_decoding(**{key: value for key, value in decoding.items() if value is not None})
        settings = run.settings.decoding
        if settings.strategy == "beam" and settings.beam_size * settings.max_tokens > MAX_BEAM_TOKENS:
            raise EmpathflowError(
                f"beam_size={settings.beam_size} times max_tokens={settings.max_tokens} exceeds {MAX_BEAM_TOKENS:,}. "
                "Lower one of them."
            )
        return run

    async def generate_reply(
        self, run: Run, history: History, *, emotion: str | None = None, attention: bool = False
    ) -> Reply:
        # Validated before batching, so that an invalid request cannot fail the other requests of its batch.
        turns = validate_request_history(history)
        emotion = run.validate_emotion(emotion)
        settings = run.settings.decoding
        batch_key = (run.name, replace(settings, seed=0), attention)
        batch = self._pending_batches.setdefault(batch_key, _RequestBatch(run, attention))
        request_index = len(batch.histories)
        batch.histories.append(turns)
        batch.emotions.append(emotion)
        batch.seeds.append(settings.seed)
        if self._worker_task is None or self._worker_task.done():
            self._worker_task = asyncio.create_task(self._process_pending_batches())
        return (await asyncio.shield(batch.replies_future))[request_index]

    async def _process_pending_batches(self) -> None:
        while self._pending_batches:
            batch = self._pending_batches.pop(next(iter(self._pending_batches)))
            self._record_batch_size(len(batch.histories))
            try:
                batch.replies_future.set_result(
                    await asyncio.wrap_future(self._executor.submit(batch.generate_replies))
                )
            except Exception as error:
                batch.replies_future.set_exception(error)


def validate_request_history(history: History) -> list[str]:
    turns = [history] if isinstance(history, str) else history
    if len(turns) > MAX_TURNS or sum(map(len, turns)) > MAX_CHARACTERS:
        raise EmpathflowError(
            f"The history exceeds {MAX_TURNS:,} turns or {MAX_CHARACTERS:,} characters. Send only its latest turns."
        )
    return validate_history(turns)
