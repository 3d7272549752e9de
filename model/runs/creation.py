"""Creates a run: its copy of the knowledge tables, and a network initialized from the pretrained vectors."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from torch import Tensor

from empathflow.data_contracts.codes import EOS, UNK
from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings import RUN_SECTIONS, Settings
from empathflow.model.data.dataset import WINDOW_SAMPLE_COUNT, ShardedSplit
from empathflow.model.data.emotion_pairs import EmotionPairs
from empathflow.model.networks.layers.embeddings import Embeddings
from empathflow.model.networks.network import InitializationData, Network
from empathflow.model.networks.registry import get_model_spec
from empathflow.model.runs.checkpoint import Checkpoint
from empathflow.model.runs.directory import create_run_staging_directory
from empathflow.model.runs.record import (
    GRAPHS_FILE,
    RUN_LICENSES_FILE,
    TRAINING_DATA_FILES,
    Progress,
    RunRecord,
    acquire_run_lock,
    create_run_exists_error,
)
from empathflow.model.runs.tables import KNOWLEDGE_TABLE_COLUMNS
from empathflow.pipeline.export.licences import format_run_licenses
from empathflow.pipeline.storage.checksums import compute_sha256
from empathflow.pipeline.storage.filesystem import commit_staged_path, link_or_copy_file, write_file_atomically
from empathflow.pipeline.storage.versions import TableSnapshot, get_table_path


@contextmanager
def create_run(
    run_directory: Path, snapshot: TableSnapshot, settings: Settings, preset: str, mapping_file: Path | None = None
) -> Iterator[None]:
    """Create a run at step 0 atomically, and hold its lock until exit. Raise if `run_directory` has a run."""
    _check_required_tables(snapshot, settings.train.model)
    record = _create_run_record(snapshot, settings, preset)
    candidate_weights = torch.empty(0)
    if "pairs" in get_model_spec(settings.train.model).required_tables:
        pairs = EmotionPairs(snapshot)
        record.emotions = pairs.emotions
        record.mapping = pairs.load_or_create_mapping(mapping_file)
        record.pairs_dropped = pairs.count_dropped_pairs(record.mapping)
        record.pairs_digest = snapshot.tables["pairs"]["digest"]
        candidate_weights = torch.from_numpy(pairs.compute_candidate_weights(record.mapping))
    initial_weights = _create_initialized_network(record, snapshot, candidate_weights).state_dict()
    checkpoint = Checkpoint(record.progress, initial_weights)
    with create_run_staging_directory(run_directory.parent) as staging_directory:
        for table, columns in KNOWLEDGE_TABLE_COLUMNS.items():
            with write_file_atomically(path := get_table_path(staging_directory, table)) as temporary_path:
                pq.write_table(_read_parquet(snapshot.get_path(table), columns), temporary_path)
            record.digests[path.name] = compute_sha256(path)
        write_run_licenses(staging_directory, snapshot)
        link_training_data(staging_directory, snapshot, record)
        checkpoint.write(staging_directory, record)
        try:
            commit_staged_path(staging_directory, run_directory)
        except OSError as error:
            if run_directory.exists():
                raise create_run_exists_error(run_directory) from error
            raise
    with ExitStack() as exit_stack:
        acquire_run_lock(run_directory, exit_stack)
        yield


def link_training_data(run_directory: Path, snapshot: TableSnapshot, record: RunRecord) -> None:
    """Add the missing `TRAINING_DATA_FILES`. Each digest is stored first, so a kill leaves no mismatch."""
    for path in (run_directory / name for name in TRAINING_DATA_FILES):
        if not path.exists():
            with write_file_atomically(path) as temporary_path:
                if record.mapping and path.name == GRAPHS_FILE:
                    EmotionPairs(snapshot).write_graphs(temporary_path, record.mapping)
                else:
                    link_or_copy_file(snapshot.get_path(path.stem), temporary_path)
                record.digests[path.name] = compute_sha256(temporary_path)
                record.write(run_directory)


def write_run_licenses(run_directory: Path, snapshot: TableSnapshot | None) -> None:
    with write_file_atomically(run_directory / RUN_LICENSES_FILE) as temporary_path:
        temporary_path.write_text(format_run_licenses(snapshot), encoding="utf-8")


def create_network(record: RunRecord) -> Network:
    settings = record.settings
    return get_model_spec(settings.train.model).create_network(
        settings.network, record.vocabulary_size, len(record.emotions)
    )


def _check_required_tables(snapshot: TableSnapshot, model: str) -> None:
    for table in get_model_spec(model).required_tables:
        if table not in snapshot.tables:
            raise EmpathflowError(
                f"{model} needs the table {table}, which this version of the tables lacks.\n"
                f"Run `empathflow train --model {model} --max-steps 1` in their workspace to build it."
            )


def _create_run_record(snapshot: TableSnapshot, settings: Settings, preset: str) -> RunRecord:
    train_shards = ShardedSplit(snapshot.get_path("graphs"), "train")
    first_window = train_shards.load_window(np.arange(len(train_shards.shard_sizes)), 0, 1)
    return RunRecord(
        settings=replace(snapshot.settings, **{section: getattr(settings, section) for section in RUN_SECTIONS}),
        preset=preset,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        graphs_digest=snapshot.tables["graphs"]["digest"],
        vocabulary_size=snapshot.tables["vocabulary"]["rows"],
        emotions=train_shards.emotions,
        unknown_intensity=first_window[np.array([0])].intensities[0, 0].item(),  # CLS has the unknown-word intensity
        progress=Progress(),
    )


def _create_initialized_network(record: RunRecord, snapshot: TableSnapshot, candidate_weights: Tensor) -> Network:
    torch.manual_seed(record.settings.train.seed)
    network = create_network(record)
    vocabulary = _read_parquet(snapshot.get_path("vocabulary"), ["token"])
    tokens = vocabulary["token"].combine_chunks()
    with pq.ParquetFile(snapshot.get_path("vectors")) as file:
        known_vectors = pa.Table.from_batches(_attach_token_ids(chunk, tokens) for chunk in file.iter_batches(8192))
    vector_width = len(known_vectors["vector"][0]) if len(known_vectors) else record.settings.network.width
    vectors = torch.tensor(pc.list_flatten(known_vectors["vector"]).to_numpy()).reshape(-1, vector_width)
    for module in network.modules():
        if isinstance(module, Embeddings):
            module.initialize_weights(torch.tensor(known_vectors["id"].to_numpy()), vectors)
    response_counts = _count_response_tokens(snapshot, record.vocabulary_size)
    emotion_ids = torch.tensor(pc.index_in(pa.array(record.emotions, pa.string()), tokens).fill_null(UNK).to_numpy())
    word_tables = {
        name: _attach_token_ids(_read_parquet(snapshot.get_path(name)), tokens)
        for name in get_model_spec(record.settings.train.model).required_tables
        if name != "pairs"
    }
    network.initialize_weights(InitializationData(response_counts, emotion_ids, candidate_weights, word_tables))
    if network.ngrams:
        network.ngrams.fit([*_iter_labeled_texts(snapshot, record)])
    return network


def _attach_token_ids(words: pa.Table, tokens: pa.Array) -> pa.Table:
    return words.append_column("id", pc.index_in(words["word"], tokens)).drop_null()


def _iter_labeled_texts(snapshot: TableSnapshot, record: RunRecord) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield the batches of one window of training samples and one of situations, which bounds their memory."""
    dataset_class = get_model_spec(record.settings.train.model).get_dataset_class()
    tables = ("graphs", "situation_graphs") if record.settings.train.situations else ("graphs",)
    for table in tables:
        shards = ShardedSplit(snapshot.get_path(table), "train", record.emotions, dataset_class=dataset_class)
        if len(shards):
            shard_order = np.random.default_rng(0).permutation(len(shards.shard_sizes))
            graphs = shards.load_window(shard_order, 0, WINDOW_SAMPLE_COUNT)
            for rows in graphs.group_batches_by_size(256):
                yield graphs.get_text_tensors(rows)


def _count_response_tokens(snapshot: TableSnapshot, vocabulary_size: int) -> Tensor:
    """Return each token's count in the training split's responses, plus one."""
    counts = np.ones(vocabulary_size)
    with pq.ParquetFile(snapshot.get_path("graphs")) as file:
        for chunk in file.iter_batches(columns=["split", "response_ids"]):
            responses = chunk["response_ids"].filter(pc.equal(chunk["split"].cast(pa.string()), "train"))
            counts += np.bincount(pc.list_flatten(responses).to_numpy(), minlength=vocabulary_size)[:vocabulary_size]
            counts[EOS] += len(responses)
    return torch.from_numpy(counts)


def _read_parquet(path: Path, columns: list[str] | None = None) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read(columns)
