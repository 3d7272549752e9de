"""Benchmark `serve` and `rate serve` from an HTTP client."""

import http.client
import json
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
import psutil
from measure import start_server_process

from empathflow import Workspace

CLIENT_COUNT = 32
ROUND_COUNT = 4
REPLIES_PER_ROUND = 50
MIXED_REQUEST_COUNT = 50_000
MALFORMED_BODIES = [
    "",
    "{",
    "[" * 5000,
    '{"history": []}',
    '{"history": [1]}',
    '{"history": ["\\ud800"]}',
    '{"history": ["Hi."], "run": "none"}',
    '{"history": ["Hi."], "decoding": {"top_p": NaN}}',
]


class ServerClient:
    def __init__(self, address: str, process: psutil.Process) -> None:
        self.address = address
        self.process = process

    def send_requests(self, path: str, bodies: list[Any], client_count: int = 1) -> list[tuple[int, float]]:
        """Return each response's status and latency in seconds. Each client has one request in flight at a time."""
        pending_bodies = iter([body if isinstance(body, str) else json.dumps(body) for body in bodies])

        def run_client(_: int) -> list[tuple[int, float]]:
            results = []
            with closing(http.client.HTTPConnection(self.address)) as connection:
                for body in pending_bodies:
                    start_time = time.perf_counter()
                    connection.request("POST", path, body.encode(), {"Content-Type": "application/json"})
                    response = connection.getresponse()
                    response.read()
                    results.append((response.status, time.perf_counter() - start_time))
            return results

        with ThreadPoolExecutor(client_count) as pool:
            return [result for results in pool.map(run_client, range(client_count)) for result in results]

    def measure_latencies(self, path: str, bodies: list[Any], client_count: int = 1) -> list[float]:
        """Return each request's latency in seconds. All responses must have status 200."""
        statuses, latencies = zip(*self.send_requests(path, bodies, client_count), strict=True)
        assert set(statuses) == {200}, statuses
        return list(latencies)


@contextmanager
def start_server(workspace: Workspace, *arguments: object) -> Iterator[ServerClient]:
    with start_server_process(*arguments, "-w", workspace.path) as (url, process):
        yield ServerClient(url.rpartition("/")[2], process)


def benchmark_throughput(workspace: Workspace, run_name: object, histories: list[list[str]]) -> list[dict[str, float]]:
    """Return the reply rate and latency percentiles in process (0 clients), with one client and with `CLIENT_COUNT`.

    The three cases are interleaved, so that machine speed drift affects all.
    """
    bodies = [{"history": history, "decoding": {"seed": seed}} for seed, history in enumerate(histories)]
    run = workspace.run(run_name)
    elapsed_seconds = Counter()
    latencies_by_client_count = {0: [], 1: [], CLIENT_COUNT: []}
    with start_server(workspace, "serve", run_name) as client:
        for start in range(0, ROUND_COUNT * REPLIES_PER_ROUND, REPLIES_PER_ROUND):
            for seed in range(start, start + REPLIES_PER_ROUND):
                start_time = time.perf_counter()
                run.with_decoding(seed=seed).reply(histories[seed])
                latencies_by_client_count[0].append(time.perf_counter() - start_time)
            for client_count, round_bodies in (
                (1, bodies[start:][:REPLIES_PER_ROUND]),
                (CLIENT_COUNT, bodies[6 * start :][: 6 * REPLIES_PER_ROUND]),
            ):
                start_time = time.perf_counter()
                latencies_by_client_count[client_count] += client.measure_latencies(
                    "/reply", round_bodies, client_count
                )
                elapsed_seconds[client_count] += time.perf_counter() - start_time
    elapsed_seconds[0] = sum(latencies_by_client_count[0])
    return [
        {
            "clients": client_count,
            "rate": len(latencies) / elapsed_seconds[client_count],
            "p50": np.median(latencies),
            "p99": np.percentile(latencies, 99),
        }
        for client_count, latencies in latencies_by_client_count.items()
    ]


def benchmark_mixed_requests(workspace: Workspace, run_name: object, histories: list[list[str]]) -> dict[str, Any]:
    """Return the status counts and the server's memory over time, for requests of which one in five is valid."""
    bodies = [
        MALFORMED_BODIES[index % len(MALFORMED_BODIES)] if index % 5 else {"history": histories[index % len(histories)]}
        for index in range(MIXED_REQUEST_COUNT)
    ]
    status_counts = Counter()
    memory_mib = []
    round_size = MIXED_REQUEST_COUNT // 5
    with start_server(workspace, "serve", run_name) as client:
        for start in range(0, MIXED_REQUEST_COUNT, round_size):
            results = client.send_requests("/reply", bodies[start : start + round_size], CLIENT_COUNT)
            status_counts.update(status for status, _ in results)
            memory_mib.append(client.process.memory_info().rss // 2**20)
    return {"statuses": dict(sorted(status_counts.items())), "mib": memory_mib}
