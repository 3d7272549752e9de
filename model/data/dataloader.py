"""A split's batches as a torch DataLoader, for the user's own model."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from torch.utils.data import DataLoader, Dataset, Sampler

from empathflow.model.data.dataset import BatchStream, ShardedSplit
from empathflow.model.data.graph_batches import Batch
from empathflow.pipeline.storage.versions import TableSnapshot

BatchKey = tuple[int, int]
"""An epoch number, and a batch index within that epoch."""


class SplitDataset(Dataset[Batch]):
    """A split whose length is its sample count. `emotions` has the name of each emotion ID in a batch."""

    def __init__(self, snapshot: TableSnapshot, split: str, batch_size: int, seed: int | None) -> None:
        self.snapshot = snapshot  # holding it keeps the file on disk across rebuilds
        self.stream = BatchStream(ShardedSplit(snapshot.get_path("graphs"), split), batch_size, seed)
        self.emotions = self.stream.shards.emotions

    def __len__(self) -> int:
        return len(self.stream.shards)

    def __getitem__(self, key: BatchKey) -> Batch:
        graphs, rows = self.stream.locate_batch(*key)
        return graphs[rows]


class _EpochSampler(Sampler[BatchKey]):
    def __init__(self, batch_count: int) -> None:
        self._batch_count = batch_count
        self._epoch_counter = count()

    def __iter__(self) -> Iterator[BatchKey]:
        epoch = next(self._epoch_counter)  # deferred to the first key: a multi-worker loader discards an iterator
        yield from ((epoch, index) for index in range(self._batch_count))

    def __len__(self) -> int:
        return self._batch_count


def create_dataloader(
    snapshot: TableSnapshot, split: str, batch_size: int, shuffle: bool, seed: int, **options: Any
) -> DataLoader[Batch]:
    """Return a loader that, if shuffled, forms new batches each epoch. Each worker process holds its own window."""
    dataset = SplitDataset(snapshot, split, batch_size, seed if shuffle else None)
    return DataLoader(dataset, batch_size=None, sampler=_EpochSampler(dataset.stream.batches_per_epoch), **options)
