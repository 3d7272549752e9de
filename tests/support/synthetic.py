"""Small random tables and tiny networks. Imports only training's dependencies, to run on a bare GPU machine."""

from importlib.util import find_spec

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from safetensors.torch import load_file

from empathflow.data_contracts.codes import CLS, SPECIAL_TOKENS, UNK
from empathflow.data_contracts.settings import Settings
from empathflow.model.data.graph_batches import GraphDataset
from empathflow.model.data.question_batches import QuestionDataset
from empathflow.model.interfaces import ReplyGenerator
from empathflow.model.networks.registry import MODELS, get_model_spec
from empathflow.model.networks.spec import QUESTION_INPUTS
from empathflow.model.runs.record import CHECKPOINT_FILE, WEIGHTS_FILE
from empathflow.model.runs.settings import resolve_training_settings
from empathflow.pipeline.storage.checksums import compute_crc32, compute_digest
from empathflow.pipeline.storage.manifest import write_manifest
from empathflow.pipeline.storage.versions import TableSnapshot

VOCABULARY_SIZE = 30
EMOTIONS = ["afraid", "proud", "sad"]
SPLIT_SIZES = {"train": 41, "valid": 9, "test": 5}
TINY_OVERRIDES = {
    "network.width": 16,
    "network.hidden": 8,
    "network.heads": 2,
    "network.head_width": 8,
    "network.feed_forward": 16,
    "train.batch_size": 8,  # 6 steps per epoch; the last batch has one row
    "train.situations": 4,
    "train.warmup_steps": 2,
    "train.precision": "float32",
    "train.device": "cpu",
}
NO_DROPOUT_OVERRIDES = {"network.dropout": 0, "network.word_dropout": 0, "network.layer_dropout": 0}
GENERATOR_MODELS = [name for name, spec in MODELS.items() if spec.protocol is ReplyGenerator]
RECURRENT_MODELS = [name for name in GENERATOR_MODELS if MODELS[name].inputs is QUESTION_INPUTS]
TRANSFORMER_MODELS = [name for name in GENERATOR_MODELS if name not in RECURRENT_MODELS]


def create_tiny_settings(preset="default", overrides=None, **train_settings):
    """Return tiny settings. The default preset makes two thirds of the words rare, to use both softmax levels."""
    softmax_overrides = {"network.common_words": 10} if preset == "default" else {}
    merged_overrides = (
        TINY_OVERRIDES
        | softmax_overrides
        | (overrides or {})
        | {f"train.{name}": value for name, value in train_settings.items()}
    )
    return resolve_training_settings(
        Settings(), preset, drop_unused_overrides(merged_overrides, merged_overrides.get("train.model", "mk-edg"))
    )


def drop_unused_overrides(overrides, model="mk-edg"):
    unused_keys = get_model_spec(model).unused_settings
    return {key: value for key, value in overrides.items() if key not in unused_keys}


def create_tiny_network(preset="default", model="mk-edg"):
    """Return a network in eval mode with noise on every parameter, since a value of 0 or 1 could hide a bug."""
    torch.manual_seed(0)
    network = (
        get_model_spec(model)
        .create_network(create_tiny_settings(preset, model=model).network, VOCABULARY_SIZE, len(EMOTIONS))
        .eval()
        .requires_grad_(False)
    )
    for parameter in network.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return network


def generate_random_rows(row_count, split="train", seed=0):
    """Return graph rows whose first token is out of vocabulary. The responses of even rows copy that token."""
    rng = np.random.default_rng([seed, *split.encode()])
    rows = []
    for row_index in range(row_count):
        token_count = int(rng.integers(2, 12))
        concept_count = int(rng.integers(0, 3))
        node_count = 1 + token_count + concept_count
        edges = rng.integers(0, node_count, (2, node_count)).tolist()
        response_ids = rng.integers(len(SPECIAL_TOKENS), VOCABULARY_SIZE, rng.integers(1, 7)).tolist()
        rows.append(
            {
                "split": split,
                "emotion": EMOTIONS[row_index % 3],
                "node_ids": [
                    CLS,
                    VOCABULARY_SIZE,
                    *rng.integers(len(SPECIAL_TOKENS), VOCABULARY_SIZE, node_count - 2).tolist(),
                ],
                "positions": [*range(token_count + 1), *[1] * concept_count],
                "states": [0, *rng.integers(1, 3, token_count).tolist(), *[3] * concept_count],
                "intensities": [0.25, *rng.random(node_count - 1, np.float32).tolist()],
                "edge_sources": edges[0],
                "edge_targets": edges[1],
                "response_ids": [*response_ids, UNK if row_index % 2 else VOCABULARY_SIZE],
                "response_tokens": [*(f"w{word_id}" for word_id in response_ids), f"rare{row_index}"],
            }
        )
    return rows


def create_graph_dataset(rows, questions=False):
    return (QuestionDataset if questions else GraphDataset)(pa.Table.from_pylist(rows), EMOTIONS)


def create_batch(rows, questions=False):
    return create_graph_dataset(rows, questions)[np.arange(len(rows))]


def write_synthetic_snapshot(workspace, split_sizes=SPLIT_SIZES, seed=0):
    """Write the tables that training reads, in row groups of 7 rows, and return their snapshot."""
    directory = workspace / "tables" / "000001"
    directory.mkdir(parents=True)
    tokens = [*SPECIAL_TOKENS, *(f"w{word_id}" for word_id in range(len(SPECIAL_TOKENS), VOCABULARY_SIZE))]
    graphs = [row for split, row_count in split_sizes.items() for row in generate_random_rows(row_count, split, seed)]
    tables = {
        "graphs": pa.Table.from_pylist(graphs),
        "situation_graphs": pa.Table.from_pylist(generate_random_rows(10, seed=seed + 100)),
        "samples": pa.table({"split": [row["split"] for row in graphs]}),
        "vocabulary": pa.table({"id": range(VOCABULARY_SIZE), "token": tokens, "count": [5] * VOCABULARY_SIZE}),
        "vectors": pa.table(
            {"word": tokens[4:], "vector": list(np.random.default_rng(0).random((VOCABULARY_SIZE - 4, 6), np.float32))}
        ),
        "concepts": pa.table({"word": ["w4"], "concept": ["w5"], "score": [1.0]}),
        "lexicon": pa.table({"word": ["w4"], "intensity": [0.5]}),
        "pairs": pa.table(
            {
                "split": [row["split"] for row in graphs],
                "question_emotion": [row["emotion"] for row in graphs],
                "response_emotion": [EMOTIONS[row["response_ids"][0] % 3] for row in graphs],
            }
        ),
        "word_classes": pa.table(
            {"word": tokens[4:], "word_class": ["function"] * 6 + ["content"] * 20, "count": range(26, 0, -1)}
        ),
        "topics": pa.table({"topic": [0, 0, 1, 1], "word": tokens[10:14], "probability": [0.6, 0.4, 0.7, 0.3]}),
        "blocked_words": pa.table({"word": ["w6"]}),
    }
    records = {}
    for name, table in tables.items():
        pq.write_table(table, path := directory / f"{name}.parquet", row_group_size=7)
        digest = compute_digest(path) if find_spec("xxhash") else f"{name}-{seed}"
        records[name] = {
            "digest": digest,
            "crc32": compute_crc32(path),
            "rows": len(table),
            "bytes": path.stat().st_size,
        }
    write_manifest(directory, {"settings": {}, "tables": records})
    return TableSnapshot.open(directory)


def assert_same_weights(actual_directory, expected_directory, tolerance=0.0):
    """Assert that best weights, latest weights and optimizer state match within `tolerance` (default: exactly)."""
    for file_name in (WEIGHTS_FILE, CHECKPOINT_FILE):
        torch.testing.assert_close(
            load_file(actual_directory / file_name), load_file(expected_directory / file_name), rtol=0, atol=tolerance
        )
