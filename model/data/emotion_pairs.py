"""DV-ERG's training data: the graphs with each response's emotion, without the pairs that the mapping excludes."""

import logging
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.model.data.emotion_mapping import (
    EMOTION_MAPPING_FILE,
    EmotionMapping,
    build_default_mapping,
    read_mapping,
    write_mapping,
)
from empathflow.pipeline.graphs.padding import GRAPH_COLUMNS, RESPONSE_EMOTION_COLUMN, encode_emotion_labels
from empathflow.pipeline.storage.versions import TableSnapshot

log = logging.getLogger(__name__)

EMOTION_COLUMNS = ["question_emotion", RESPONSE_EMOTION_COLUMN]


class EmotionPairs:
    """The emotions of the table `pairs`, whose rows are in the order of the graphs."""

    def __init__(self, snapshot: TableSnapshot) -> None:
        with pq.ParquetFile(snapshot.get_path("pairs")) as file:
            self.table = file.read(["split", *EMOTION_COLUMNS])
        self.graphs_path = snapshot.get_path("graphs")
        self.is_training = pc.equal(self.table["split"], "train")
        counts = self.table.filter(self.is_training).group_by(EMOTION_COLUMNS).aggregate([([], "count_all")])
        count_columns = counts.select([*EMOTION_COLUMNS, "count_all"]).to_pydict().values()
        self.transition_counts = list(zip(*count_columns, strict=True))
        self.emotions: list[str] = sorted({emotion for *pair, _ in self.transition_counts for emotion in pair})

    def load_or_create_mapping(self, path: Path | None) -> EmotionMapping:
        """Return the mapping in `path`. If that file is missing, write the default mapping to it and return that."""
        if path and path.exists():
            return read_mapping(path, self.emotions)
        mapping = build_default_mapping(self.transition_counts, self.emotions)
        if path:
            write_mapping(path, mapping)
        return mapping

    def count_dropped_pairs(self, mapping: EmotionMapping) -> int:
        """Log and return the number of training pairs that `mapping` excludes. Raise if it excludes all."""
        kept_transitions = [
            (response, count) for question, response, count in self.transition_counts if response in mapping[question]
        ]
        total_count = sum(count for *_, count in self.transition_counts)
        kept_count = sum(count for _, count in kept_transitions)
        if not kept_count:
            raise EmpathflowError(
                f"The emotion mapping excludes every training pair. Add candidates to {EMOTION_MAPPING_FILE}."
            )
        log.info(
            "%s of %s training pairs are dropped: the emotion mapping excludes them",
            f"{total_count - kept_count:,}",
            f"{total_count:,}",
        )
        if missing_emotions := sorted(set(self.emotions) - {response for response, _ in kept_transitions}):
            log.warning(
                "No remaining pair has these response emotions, so replies cannot express them: %s",
                ", ".join(missing_emotions),
            )
        return int(total_count - kept_count)

    def write_graphs(self, path: Path, mapping: EmotionMapping) -> None:
        questions, responses = (
            encode_emotion_labels(self.table[name], self.emotions).clip(0) for name in EMOTION_COLUMNS
        )
        is_kept = (self.compute_candidate_weights(mapping)[questions, responses] > 0) | ~self.is_training.to_numpy()
        with pq.ParquetFile(self.graphs_path) as file:
            columns = ["split", *(name for name in GRAPH_COLUMNS if name != "emotion")]
            start = 0
            labels = self.table.select(EMOTION_COLUMNS).rename_columns(["emotion", RESPONSE_EMOTION_COLUMN])
            schema = pa.schema([*(file.schema_arrow.field(name) for name in columns), *labels.schema])
            with pq.ParquetWriter(path, schema) as writer:
                for shard_index in range(file.num_row_groups):
                    shard = file.read_row_group(shard_index, columns)
                    rows = slice(start, start + len(shard))
                    start += len(shard)
                    labeled_shard = pa.Table.from_arrays([*shard.columns, *labels[rows].columns], schema=schema)
                    writer.write_table(labeled_shard.filter(is_kept[rows]))

    def compute_candidate_weights(self, mapping: EmotionMapping) -> NDArray[np.float32]:
        """Return [question, response] weights: the pair's count plus one, or 0 if `mapping` excludes it."""
        counts = {(question, response): count for question, response, count in self.transition_counts}

        def get_weight(question: str, response: str) -> int:
            return 1 + counts.get((question, response), 0) if response in mapping[question] else 0

        weights = [[get_weight(question, response) for response in self.emotions] for question in self.emotions]
        return np.array(weights, np.float32)


def find_current_mapping(workspace: Path, snapshot: TableSnapshot, emotions: list[str]) -> EmotionMapping | None:
    """Return the mapping that a new run with `emotions` would use, or None if `pairs` is not built yet."""
    if (workspace / EMOTION_MAPPING_FILE).exists():
        return read_mapping(workspace / EMOTION_MAPPING_FILE, emotions)
    return EmotionPairs(snapshot).load_or_create_mapping(None) if "pairs" in snapshot.tables else None
