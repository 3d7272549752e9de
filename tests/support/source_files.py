"""Runs a source reader on a file, without a build."""

from collections import Counter
from dataclasses import dataclass

import polars as pl

from empathflow.data_contracts.settings.corpus import CorpusSettings
from empathflow.pipeline.corpus.utterances import read_utterances
from empathflow.pipeline.sources.block_list import read_blocked_words
from empathflow.pipeline.sources.catalog import locate_source
from empathflow.pipeline.sources.conceptnet import read_edges
from empathflow.pipeline.sources.lexicon import read_lexicon
from empathflow.pipeline.sources.vectors import read_vectors


def read_dialogues(source, counters, **settings):
    return read_utterances(source, CorpusSettings(**settings), None, lambda: bytes(32), map, counters)


READERS = {
    "conceptnet": lambda source, counters: read_edges(source, "en", counters),
    "dialogues": read_dialogues,
    "vad": read_lexicon,
    "vectors": lambda source, _: read_vectors(source),
    "block_list": lambda source, _: read_blocked_words(source),
}


@dataclass
class ReadResult:
    frame: pl.DataFrame
    counters: Counter

    def get_accepted_rows(self, *columns):
        return self.frame.filter(pl.col("reason").is_null()).select(columns).rows()

    def get_accepted_values(self, column):
        return [value for (value,) in self.get_accepted_rows(column)]

    @property
    def rejects(self):
        return self.frame.drop_nulls("reason").select("line", "reason").rows()


def read_source(name, path, encoding="utf-8", **settings):
    counters = Counter()
    source = locate_source(name, str(path), path.parent / "workspace", {}, encoding)
    frames = READERS[name](source, counters, **settings)
    return ReadResult(frames if isinstance(frames, pl.DataFrame) else pl.concat(list(frames)), counters)


def write_lines(path, *lines, end="\n"):
    """Write `lines` and return `path`. A lone surrogate is written as a byte that is invalid in UTF-8."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(("\n".join(lines) + end).encode(errors="surrogateescape"))
    return path
