import gc
import weakref

import numpy as np
import pyarrow.parquet as pq
import pytest

from empathflow.data_contracts.codes import EOS
from empathflow.data_contracts.errors import EmpathflowError
from empathflow.model.data import dataset, graph_batches
from empathflow.model.data.dataloader import create_dataloader
from empathflow.model.data.dataset import BatchStream, ShardedSplit
from tests.support.synthetic import (
    EMOTIONS,
    SPLIT_SIZES,
    create_batch,
    create_graph_dataset,
    generate_random_rows,
    write_synthetic_snapshot,
)


def assert_batch_matches_rows(batch, rows, emotions):
    """Assert that `batch` equals a reference built from `rows`, one row and one edge at a time."""
    node_count = batch.node_ids.shape[1]
    response_length = batch.response_ids.shape[1]
    for index, row_index in enumerate(batch.rows.tolist()):
        row = rows[row_index] | {"node_mask": [True] * len(rows[row_index]["node_ids"])}
        for name in ("node_ids", "positions", "states", "intensities", "node_mask"):
            assert getattr(batch, name)[index].tolist() == row[name] + [0] * (node_count - len(row[name]))
        response = [*row["response_ids"], EOS]
        assert batch.response_ids[index].tolist() == response + [0] * (response_length - len(response))
        edges = set(zip(row["edge_targets"], row["edge_sources"], strict=True))
        assert set(map(tuple, batch.adjacency[index].nonzero().tolist())) == edges
        assert emotions[batch.emotions[index]] == row["emotion"]


def get_row_order(loader):
    return [batch.rows.tolist() for batch in loader]


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(dataset, "WINDOW_SAMPLE_COUNT", 16)


@pytest.mark.parametrize("split", SPLIT_SIZES)
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("window_size", [4, 16, 1000])
def test_dataloader_yields_each_sample_once_per_epoch(synthetic_snapshot, monkeypatch, split, shuffle, window_size):
    monkeypatch.setattr(dataset, "WINDOW_SAMPLE_COUNT", window_size)
    loader = create_dataloader(synthetic_snapshot, split, 3, shuffle, seed=0)
    sample_count = SPLIT_SIZES[split]
    batches = list(loader)
    assert sorted(row for batch in batches for row in batch.rows.tolist()) == list(range(sample_count))
    assert len(loader) == len(batches) == (sample_count + 2) // 3
    assert (len(loader.dataset), loader.dataset.emotions) == (sample_count, EMOTIONS)
    for batch in batches:
        assert_batch_matches_rows(batch, generate_random_rows(sample_count, split), EMOTIONS)


def test_dataloader_batches_match_table_rows(sample_snapshot):
    rows = [row for row in pq.read_table(sample_snapshot.get_path("graphs")).to_pylist() if row["split"] == "valid"]
    loader = create_dataloader(sample_snapshot, "valid", 16, False, 0)
    assert len(loader.dataset) == len(rows) > 0
    for batch in loader:
        assert_batch_matches_rows(batch, rows, loader.dataset.emotions)


def test_dataloader_reshuffles_each_epoch_by_seed(synthetic_snapshot, small_windows):
    loader, same_seed_loader, other_seed_loader = (
        create_dataloader(synthetic_snapshot, "train", 4, True, seed) for seed in (1, 1, 2)
    )
    first = get_row_order(loader)
    second = get_row_order(loader)
    assert [get_row_order(same_seed_loader), get_row_order(same_seed_loader)] == [first, second]
    assert first != get_row_order(other_seed_loader)
    first_windows = [{row for batch in batches[:4] for row in batch} for batches in (first, second)]
    assert first_windows[0] != first_windows[1]


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork.*:DeprecationWarning")
def test_dataloader_workers_yield_same_batches(synthetic_snapshot, small_windows):
    serial_loader = create_dataloader(synthetic_snapshot, "train", 4, True, 0)
    parallel_loader = create_dataloader(synthetic_snapshot, "train", 4, True, 0, num_workers=2)
    assert [get_row_order(parallel_loader), get_row_order(parallel_loader)] == [
        get_row_order(serial_loader),
        get_row_order(serial_loader),
    ]


def test_dataloader_keeps_snapshot_on_disk(tmp_path):
    snapshot = write_synthetic_snapshot(tmp_path)
    loader = create_dataloader(snapshot, "valid", 4, False, 0)
    reference = weakref.ref(snapshot)
    del snapshot
    gc.collect()
    assert reference() is not None
    assert len(get_row_order(loader)) == 3


def test_batch_stream_holds_one_bounded_window(synthetic_snapshot, small_windows):
    stream = BatchStream(ShardedSplit(synthetic_snapshot.get_path("graphs"), "train"), 4, seed=0)
    live_windows = weakref.WeakSet()
    for index in range(stream.batches_per_epoch):
        live_windows.add(stream.locate_batch(0, index)[0])
        assert [len(window) <= 16 for window in live_windows] == [True]


def test_batch_stream_reads_single_window_once(synthetic_snapshot):
    stream = BatchStream(ShardedSplit(synthetic_snapshot.get_path("graphs"), "train"), 4, seed=0)
    assert stream.locate_batch(0, 0)[0] is stream.locate_batch(3, 10)[0]
    assert dataset.WINDOW_SAMPLE_COUNT >= 40_254


def test_dataloader_yields_nothing_for_empty_split(tmp_path):
    loader = create_dataloader(write_synthetic_snapshot(tmp_path, {"train": 3}), "valid", 4, True, 0)
    assert (len(loader), list(loader)) == (0, [])


def test_dataloader_suggests_nearest_split_name(synthetic_snapshot):
    with pytest.raises(EmpathflowError, match="Did you mean 'valid'"):
        create_dataloader(synthetic_snapshot, "validation", 4, False, 0)


def test_dataloader_names_corrupt_file(tmp_path):
    (path := tmp_path / "graphs.parquet").write_text("not Parquet")
    with pytest.raises(EmpathflowError, match=r"graphs\.parquet is missing or damaged"):
        ShardedSplit(path, "train")


def test_group_batches_by_size_groups_similar_graphs():
    rows = generate_random_rows(60)
    small, large = (select(rows, key=lambda row: len(row["node_ids"])) for select in (min, max))
    batches = create_graph_dataset([small, large] * 4).group_batches_by_size(4, np.random.default_rng(0))
    assert sorted(sorted(batch.tolist()) for batch in batches) == [[0, 2, 4, 6], [1, 3, 5, 7]]


def test_split_into_micro_batches_divides_large_batch(monkeypatch):
    monkeypatch.setattr(graph_batches, "MAX_ATTENTION_ELEMENTS", 1)
    micro_batches = create_graph_dataset(generate_random_rows(3)).split_into_micro_batches(np.arange(3))
    assert [indices.tolist() for indices in micro_batches] == [[0], [1], [2]]


def test_graph_dataset_gives_unseen_emotion_ignored_id():
    assert create_batch([generate_random_rows(1)[0] | {"emotion": "bored"}]).emotions.tolist() == [-100]
