"""Random generators that depend on a row's seed and history, and not on the rest of its batch."""

from collections.abc import Iterator, Sequence

import numpy as np

from empathflow.data_contracts.codes import PAD
from empathflow.model.data.graph_batches import Batch


def create_row_generators(batch: Batch, seeds: Sequence[int], purpose: str = "") -> Iterator[np.random.Generator]:
    """Yield a generator for each row. Generators with different values of `purpose` are independent."""
    for seed, ids in zip(seeds, batch.node_ids.cpu().numpy(), strict=True):
        yield np.random.default_rng([seed, ids[ids != PAD].astype(np.uint32), *purpose.encode()])
