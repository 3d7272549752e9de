"""Prometheus metrics of the server. No label contains client-supplied text."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class ServerMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.request_counter = Counter(
            "empathflow_requests", "Completed requests", ["route", "status"], registry=registry
        )
        self.request_duration_seconds = Histogram(
            "empathflow_request_seconds", "Request duration in seconds", ["route"], registry=registry
        )
        self.in_flight_requests = Gauge("empathflow_requests_under_way", "Requests in progress", registry=registry)
        self.batch_size = Histogram(
            "empathflow_batch_size", "Requests per decoded batch", buckets=[2**n for n in range(9)], registry=registry
        )

    def wrap_app(self, app: ASGIApp) -> ASGIApp:
        async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
            start_time = time.perf_counter()
            status = 500

            async def send_and_record_status(message: Message) -> None:
                nonlocal status
                status = message.get("status", status)
                await send(message)

            try:
                with self.in_flight_requests.track_inprogress():
                    await app(scope, receive, send_and_record_status)
            finally:
                route = getattr(scope.get("route"), "path", "none")
                self.request_counter.labels(route, status).inc()
                self.request_duration_seconds.labels(route).observe(time.perf_counter() - start_time)

        return handle_request
