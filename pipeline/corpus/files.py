"""Selecting a corpus's files from a directory or an archive, and inferring each file's split from its path."""

import logging
import re
from collections import Counter
from fnmatch import fnmatch
from pathlib import PurePosixPath

from empathflow.data_contracts.codes import SPLITS
from empathflow.data_contracts.counters import COUNTER_TEXTS
from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings.corpus import CorpusSettings
from empathflow.pipeline.corpus.splits import SPLIT_ALIASES
from empathflow.pipeline.sources.catalog import Source
from empathflow.pipeline.sources.io.files import format_file_names

log = logging.getLogger(__name__)

_DIALOGUE_FILE_PATTERN = re.compile(r"\.(csv|tsv|xlsx|parquet|jsonl|ndjson)(\.(gz|bz2|xz))?$", re.IGNORECASE)
_DOCUMENTATION_FILE_PATTERN = re.compile(r"(^|/)(readme|licen[cs]e)[^/]*$", re.IGNORECASE)


def get_split_patterns(settings: CorpusSettings) -> dict[str, tuple[str, ...]]:
    return {split: patterns for split in SPLITS if (patterns := getattr(settings, f"{split}_files"))}


def select_corpus_files(source: Source, settings: CorpusSettings, counters: Counter[str]) -> dict[str, str | None]:
    """Return each selected file's split or None, by relative path. Training files come first, `day2` before `day10`."""
    paths = sorted(source.files, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path))
    if len(paths) == 1:
        return {paths[0]: None}
    patterns = get_split_patterns(settings)
    split_by_path = (
        _select_files_by_patterns(source, paths, patterns) if patterns else _select_files_by_names(source, paths)
    )
    if skipped_paths := [
        path for path in paths if path not in split_by_path and not _DOCUMENTATION_FILE_PATTERN.search(path)
    ]:
        log.warning(
            "Skipping files in %s that are not part of the corpus: %s", source.path, format_file_names(skipped_paths)
        )
        counters[COUNTER_TEXTS["skipped_files"]] = len(skipped_paths)
    return dict(sorted(split_by_path.items(), key=lambda item: SPLITS.index(item[1] or "train")))


def _select_files_by_patterns(
    source: Source, paths: list[str], patterns: dict[str, tuple[str, ...]]
) -> dict[str, str | None]:
    """Return each file's split by `patterns`. Without a pattern for train, unmatched dialogue files are included."""
    split_by_path: dict[str, str | None] = {}
    for split, pattern in [(name, value) for name, values in patterns.items() for value in values]:
        if not (matches := [path for path in paths if fnmatch(f"/{path.lower()}", f"*/{pattern.lower()}")]):
            raise EmpathflowError(
                f"No file in {source.path} matches corpus.{split}_files, {pattern!r}. "
                f"It holds: {format_file_names(paths)}"
            )
        for path in matches:
            if split_by_path.setdefault(path, split) != split:
                raise EmpathflowError(
                    f"{path} matches both corpus.{split_by_path[path]}_files and corpus.{split}_files. "
                    "Change the patterns so that they do not overlap."
                )
    includes_unmatched_files = "train" not in patterns
    return {
        path: split_by_path.get(path)
        for path in paths
        if path in split_by_path or (includes_unmatched_files and _DIALOGUE_FILE_PATTERN.search(path))
    }


def _select_files_by_names(source: Source, paths: list[str]) -> dict[str, str | None]:
    """Return each file's split by its path.

    If there is a training file, a file without a split is skipped: it is more likely a copy or a lexicon.
    """
    split_by_path = {path: _infer_split_from_path(path) for path in paths if _DIALOGUE_FILE_PATTERN.search(path)}
    if not split_by_path:
        raise EmpathflowError(
            f"{source.path} has no .csv, .tsv, .xlsx, .parquet or .jsonl file. It holds: {format_file_names(paths)}\n"
            "Pass the path of one file, or select the files with a pattern such as --set corpus.train_files='*.txt'."
        )
    if "train" in split_by_path.values():
        return {path: split for path, split in split_by_path.items() if split}
    if len(split_by_path) == 1:
        return dict.fromkeys(split_by_path)
    if None not in split_by_path.values():
        first, *_, last = split_by_path
        raise EmpathflowError(
            f"{source.path} has no file to train on, judging by the file names: {format_file_names(split_by_path)}\n"
            f"Assign the splits, as in --set corpus.train_files={first} --set corpus.test_files={last}. "
            "A split that has no file is sampled from the training dialogues."
        )
    return split_by_path


def _infer_split_from_path(relative_path: str) -> str | None:
    """Return the split named by a word of the file name, as in `train-00001.parquet`, or else by a directory name."""
    path = PurePosixPath(relative_path.lower())
    for words in (re.findall(r"[^\W\d_]+", path.name), path.parent.parts):
        if len(splits := {SPLIT_ALIASES[word] for word in words if word in SPLIT_ALIASES}) == 1:
            return splits.pop()
    return None
