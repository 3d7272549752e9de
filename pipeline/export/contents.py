"""The description of an exported directory, from which the data card is rendered."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

HUGGING_FACE_SPLITS = {"train": "train", "valid": "validation", "test": "test"}


@dataclass(frozen=True)
class DatasetSubset:
    """One table of an export, which `datasets` calls a configuration."""

    name: str
    summary: str
    path_pattern: str  # of its files, with `{split}` in it
    column_descriptions: dict[str, str]
    row_counts: Counter[str]  # by split; an empty one has no files, as `datasets` rejects empty files
    features: list[dict[str, Any]] | None = None  # for `datasets`, where the files have no schema

    def get_split_path(self, split: str) -> str:
        return self.path_pattern.format(split=HUGGING_FACE_SPLITS[split])


@dataclass(frozen=True)
class ExportContents:
    subsets: list[DatasetSubset]  # the main one first
    counts: Counter[str] = field(default_factory=Counter)
    has_intensities: bool = False
