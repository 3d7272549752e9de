"""A loopback HTTP server that sends scripted responses."""

import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class MockResponse:
    body: bytes = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    has_content_length: bool = True
    cutoff_offset: int | None = None
    """After this many bytes the server disconnects, or waits for `resume_event` if there is one."""
    resume_event: threading.Event | None = None


class MockRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        responses = self.server.responses
        response = responses.pop(0) if len(responses) > 1 else responses[0]
        self.server.request_headers.append(self.headers)
        self.send_response(response.status)
        length_header = {"Content-Length": len(response.body)} if response.has_content_length else {}
        for name, value in (length_header | response.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.body[: response.cutoff_offset])
        if response.resume_event and response.resume_event.wait(30):
            with suppress(OSError):  # the client may have disconnected
                self.wfile.write(response.body[response.cutoff_offset :])

    def log_message(self, *arguments):
        pass


class MockHttpServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), MockRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.responses = []
        self.request_headers = []

    def set_responses(self, *responses):
        """Set one response for each request, in order. The last response is repeated."""
        self.responses = list(responses)

    def stop_listening(self):
        """Refuse connections, but keep the port bound so that no other process can use it."""
        self.shutdown()
        self.socket.close()
        self.socket = type(self.socket)()
        self.server_bind()


@contextmanager
def start_mock_server():
    with MockHttpServer() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
