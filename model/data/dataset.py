"""One split of `graphs.parquet`, streamed a window of shards at a time. A shard is a row group."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from empathflow.data_contracts.codes import SPLITS
from empathflow.data_contracts.errors import EmpathflowError, create_unknown_name_error
from empathflow.model.data.graph_batches import GraphDataset
from empathflow.pipeline.graphs.padding import GRAPH_COLUMNS, RESPONSE_EMOTION_COLUMN, RowIndices

WINDOW_SAMPLE_COUNT = 65_536
"""The number of samples in memory at once. EmpatheticDialogues' training split fits in one window."""


class ShardRange(NamedTuple):
    """A range of one split's rows within a shard."""

    shard_index: int
    start: int
    stop: int


class ShardedSplit:
    """One split, of which only the latest window is cached. `emotions` defaults to the training split's, sorted."""

    def __init__(
        self,
        path: Path,
        split: str,
        emotions: list[str] | None = None,
        *,
        dataset_class: type[GraphDataset] = GraphDataset,
    ) -> None:
        if split not in SPLITS:
            raise create_unknown_name_error("split", split, SPLITS)
        self.path = path
        self.split = split
        self._dataset_class = dataset_class
        training_emotions = set()
        shard_sizes = []
        self.target_count = 0
        with self._open_parquet_file() as file:
            for shard_index in range(file.num_row_groups):
                table = file.read_row_group(shard_index, ["split", "emotion", "response_ids"])
                training_emotions.update(_filter_split(table, "train")["emotion"].drop_null().unique().to_pylist())
                responses = _filter_split(table, split)["response_ids"]
                shard_sizes.append(len(responses))
                self.target_count += len(pc.list_flatten(responses)) + len(responses)  # each has an end token
        self.emotions: list[str] = emotions or sorted(training_emotions)
        self.shard_sizes = np.array(shard_sizes, np.intp)
        self._window_cache: dict[tuple[ShardRange, ...], GraphDataset] = {}

    def __len__(self) -> int:
        return int(self.shard_sizes.sum())

    def iter_windows(self) -> Iterator[GraphDataset]:
        """Yield windows that hold every sample once, in table order."""
        for start in range(0, len(self), WINDOW_SAMPLE_COUNT):
            yield self.load_window(np.arange(len(self.shard_sizes)), start, start + WINDOW_SAMPLE_COUNT)

    def load_window(self, order: RowIndices, start: int, stop: int) -> GraphDataset:
        """Return the samples from `start` to `stop` of the shards concatenated in `order`."""
        sizes = self.shard_sizes[order]
        offsets = sizes.cumsum() - sizes
        starts = np.clip(start - offsets, 0, sizes)
        stops = np.clip(stop - offsets, 0, sizes)
        nonempty_ranges = np.stack([order, starts, stops], 1)[starts < stops].tolist()
        shard_ranges = tuple(sorted(ShardRange(*fields) for fields in nonempty_ranges))
        if shard_ranges not in self._window_cache:
            self._window_cache.clear()
            self._window_cache[shard_ranges] = self._read_ranges(shard_ranges)
        return self._window_cache[shard_ranges]

    def _read_ranges(self, shard_ranges: tuple[ShardRange, ...]) -> GraphDataset:
        columns = ["split", *GRAPH_COLUMNS, RESPONSE_EMOTION_COLUMN]
        with self._open_parquet_file() as file:
            tables = [
                _filter_split(file.read_row_group(shard_index, columns), self.split)[start:stop]
                for shard_index, start, stop in shard_ranges
            ]
        shard_offsets = self.shard_sizes.cumsum() - self.shard_sizes
        indices = np.concatenate([shard_offsets[shard] + np.arange(start, stop) for shard, start, stop in shard_ranges])
        return self._dataset_class(pa.concat_tables(tables), self.emotions, indices)

    @contextmanager
    def _open_parquet_file(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(self.path) as file:
                yield file
        except (OSError, pa.ArrowInvalid) as error:
            raise EmpathflowError(f"{self.path} is missing or damaged. Restore it from a copy.\n{error}") from error


class BatchStream:
    """Random access to batches by epoch and index. With `seed=None`, nothing is shuffled.

    An epoch shuffles the shards and divides them into windows of whole batches, so only its last batch can be short.
    """

    def __init__(self, shards: ShardedSplit, batch_size: int, seed: int | None) -> None:
        self.shards = shards
        self.batch_size = batch_size
        self.seed = seed
        self.batches_per_epoch = -(-len(shards) // batch_size)
        window_count = max(-(-len(shards) // WINDOW_SAMPLE_COUNT), 1)
        self._batches_per_window = -(-self.batches_per_epoch // window_count)
        self._window_cache: dict[tuple[int, int], tuple[GraphDataset, list[RowIndices]]] = {}

    def locate_batch(self, epoch: int, index: int) -> tuple[GraphDataset, RowIndices]:
        """Return the window that contains a batch, and the batch's row indices in that window."""
        window_index, batch_index = divmod(index, self._batches_per_window)
        if (epoch, window_index) not in self._window_cache:
            self._window_cache.clear()
            self._window_cache[epoch, window_index] = self._load_window_batches(epoch, window_index)
        graphs, batches = self._window_cache[epoch, window_index]
        return graphs, batches[batch_index]

    def _load_window_batches(self, epoch: int, window_index: int) -> tuple[GraphDataset, list[RowIndices]]:
        order = np.arange(len(self.shards.shard_sizes))
        generator = None
        if self.seed is not None:
            np.random.default_rng([self.seed, epoch]).spawn(1)[0].shuffle(order)
            generator = np.random.default_rng([self.seed, epoch, window_index])
        sample_count = self._batches_per_window * self.batch_size
        graphs = self.shards.load_window(order, window_index * sample_count, (window_index + 1) * sample_count)
        return graphs, graphs.group_batches_by_size(self.batch_size, generator)


def _filter_split(table: pa.Table, split: str) -> pa.Table:
    return table.filter(pc.equal(table["split"].cast(pa.string()), split))
