"""Mapping shards on a Dask cluster. They are sent as data, so workers need no workspace or Prefect server."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings.operations import ClusterSettings
from empathflow.pipeline.build.code_digest import compute_release_digest

if TYPE_CHECKING:
    import polars as pl

    from empathflow.pipeline.storage.shards import ShardFunction, ShardMapper

CLUSTER_ERROR_HINT = "Check the cluster, or build locally with --set cluster.address="


@contextmanager
def open_shard_mapper(settings: ClusterSettings, *, is_required: bool = True) -> Iterator[ShardMapper]:
    """Yield a mapper for the cluster, or the built-in `map` if `settings` has no address or `is_required` is false."""
    if not (settings.address and is_required):
        yield map
        return
    try:
        from prefect_dask.client import PrefectDaskClient
    except ImportError as error:
        raise EmpathflowError("cluster.address needs Dask. Install empathflow with its extra `dask`.") from error
    try:
        client = PrefectDaskClient(settings.address, timeout=min(settings.wait_seconds, 10), set_as_default=False)
    except (OSError, ValueError) as error:
        raise EmpathflowError(
            f"No Dask scheduler answers at {settings.address} ({error}).\n{CLUSTER_ERROR_HINT}"
        ) from error
    with client:
        _check_workers(client, settings)
        yield partial(_map_on_cluster, client, settings)


def _check_workers(client: Any, settings: ClusterSettings) -> None:
    """Raise unless every worker has this process's step code. Other code would silently build different tables."""
    _wait_for_worker(client, settings)
    try:
        worker_digests = client.run(compute_release_digest)
    except ImportError as error:
        raise EmpathflowError(
            f"A Dask worker cannot import empathflow ({error}). Install this release on it."
        ) from error
    expected_digest = compute_release_digest()
    if mismatched := [name for name, digest in worker_digests.items() if digest != expected_digest]:
        raise EmpathflowError(
            f"The Dask worker {mismatched[0]} has another release of empathflow. Install this release on it."
        )


def _map_on_cluster(
    client: Any, settings: ClusterSettings, function: ShardFunction, shards: Iterable[pl.DataFrame]
) -> Iterator[pl.DataFrame]:
    """Yield the results in order. A shard is part of its task, so the scheduler can rerun it if its worker dies."""
    max_pending_count = 2 * max(sum(client.nthreads().values()), 1)
    pending: deque[Any] = deque()
    for shard in shards:
        pending.append(client.submit(function, shard, pure=False))
        if len(pending) > max_pending_count:
            yield _wait_for_result(client, settings, pending.popleft())
    while pending:
        yield _wait_for_result(client, settings, pending.popleft())


def _wait_for_result(client: Any, settings: ClusterSettings, future: Any) -> pl.DataFrame:
    from concurrent.futures import CancelledError

    from distributed import KilledWorker

    try:
        while True:
            try:
                return future.result(timeout=5)  # type: ignore[no-any-return]
            except TimeoutError:
                _wait_for_worker(client, settings)
    except (CancelledError, KilledWorker, OSError) as error:
        raise EmpathflowError(
            f"The Dask cluster at {settings.address} failed: {error}\n{CLUSTER_ERROR_HINT}"
        ) from error


def _wait_for_worker(client: Any, settings: ClusterSettings) -> None:
    try:
        client.wait_for_workers(1, timeout=settings.wait_seconds)
    except TimeoutError as error:
        raise EmpathflowError(
            f"The Dask cluster at {settings.address} has no workers.\n{CLUSTER_ERROR_HINT}"
        ) from error
