"""Connection limits. uvicorn has no timeout for incomplete requests, and accepts until file descriptors run out."""

import asyncio
import resource
import socket
from typing import ClassVar

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_CONNECTIONS = 1024
MAX_HEADER_BYTES = 2**20
CLIENT_TIMEOUT_SECONDS = 25.0
"""Above `BODY_TIMEOUT_SECONDS`, so that a slow body gets a 408 response, and below `SHUTDOWN_TIMEOUT_SECONDS`."""
ACCEPT_BATCH_SIZE = 8
"""asyncio accepts this many connections per iteration, a few iterations before any of them can be evicted."""
LISTEN_BACKLOG = 2048


class LimitedProtocol(HttpToolsProtocol):
    """Aborts connections that wait for the client too long, and the longest waiting one beyond `max_connections`.

    A connection waits for its client while it is idle, receives a request, or cannot write a response.
    """

    max_connections = MAX_CONNECTIONS
    _timers: ClassVar[dict["LimitedProtocol", asyncio.TimerHandle]] = {}  # of the waiting connections, oldest first
    _header_byte_count: int | None = 0  # None while a body is being received

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._update_timer()
        if len(self.connections) > self.max_connections:
            next(iter(self._timers))._abort_connection()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._cancel_timer()

    def data_received(self, data: bytes | memoryview) -> None:
        if self._header_byte_count is not None:
            self._header_byte_count += len(data)
        super().data_received(data)
        if (self._header_byte_count or 0) > MAX_HEADER_BYTES:
            self._abort_connection()

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._header_byte_count = None

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._header_byte_count = 0
        self._update_timer()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._cancel_timer()
        self._update_timer()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._update_timer()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._update_timer()

    def _update_timer(self) -> None:
        is_processing = self.cycle and not self.cycle.more_body and not self.cycle.response_complete
        if self not in self.connections or (is_processing and not self.flow.write_paused):
            self._cancel_timer()
        elif self not in self._timers:
            self._timers[self] = self.loop.call_later(CLIENT_TIMEOUT_SECONDS, self._abort_connection)

    def _cancel_timer(self) -> None:
        if timer := self._timers.pop(self, None):
            timer.cancel()

    def _abort_connection(self) -> None:
        self._cancel_timer()
        self.connections.discard(self)  # connection_lost would do so only in the next iteration
        self.transport.abort()


class LimitedServer(uvicorn.Server):
    """Serves with `LimitedProtocol` and `backlog=ACCEPT_BATCH_SIZE`, using at most half of the file descriptors."""

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        LimitedProtocol.max_connections = _raise_descriptor_limit(2 * MAX_CONNECTIONS) // 2
        await super().startup(sockets)
        for listener in sockets or []:
            listener.listen(LISTEN_BACKLOG)  # asyncio uses `backlog` for the kernel's queue too


def _raise_descriptor_limit(required_count: int) -> int:
    """Raise the soft limit towards `required_count`, and return how many of those descriptors are allowed."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed_count = required_count if hard_limit == resource.RLIM_INFINITY else min(required_count, hard_limit)
    if 0 <= soft_limit < allowed_count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed_count, hard_limit))
    return allowed_count
