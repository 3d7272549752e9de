"""The inputs of a context graph other than its sample. A run stores its own copy."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import polars as pl

from empathflow.pipeline.sources.intensity import compute_unknown_intensity
from empathflow.pipeline.storage.parquet import scan_table
from empathflow.pipeline.storage.versions import TableSnapshot
from empathflow.pipeline.text.languages import get_lemma
from empathflow.pipeline.text.word_filters import is_content_word


@dataclass(frozen=True)
class Knowledge:
    vocabulary: pl.DataFrame  # id, token
    concepts: pl.DataFrame  # word, concept, score
    intensities: pl.DataFrame  # word, intensity
    unknown_intensity: float
    per_dialogue: int
    language: str

    @classmethod
    def from_tables(
        cls, concepts: pl.LazyFrame, lexicon: pl.LazyFrame, vocabulary: pl.LazyFrame, per_dialogue: int, language: str
    ) -> Self:
        return cls(
            vocabulary.select("id", "token").collect(),
            concepts.select("word", "concept", "score").collect(),
            lexicon.select("word", "intensity").collect(),
            compute_unknown_intensity(lexicon),
            per_dialogue,
            language,
        )

    @classmethod
    def from_snapshot(cls, version: TableSnapshot) -> Self:
        concepts, lexicon, vocabulary = (
            scan_table(version.get_path(name)) for name in ("concepts", "lexicon", "vocabulary")
        )
        settings = version.settings
        return cls.from_tables(concepts, lexicon, vocabulary, settings.knowledge.per_dialogue, settings.corpus.language)

    @cached_property
    def id_by_token(self) -> dict[str, int]:
        return dict(self.vocabulary.select("token", "id").rows())

    @cached_property
    def intensity_by_word(self) -> dict[str, float]:
        return dict(self.intensities.select("word", "intensity").rows())

    @cached_property
    def concepts_by_word(self) -> dict[str, list[tuple[str, float]]]:
        return self.concepts.select("word", "concept", "score").rows_by_key("word")

    def resolve_concept_sources(self, words: Sequence[str]) -> dict[str, str]:
        """Return, for each content word, the word whose concepts it uses: itself, or its lemma if it has none."""
        content_words = (
            pl.Series("word", words, pl.String).to_frame().filter(is_content_word(pl.col("word"), self.language))
        )
        return {
            word: word if word in self.concepts_by_word else get_lemma(word, self.language)
            for word in content_words["word"]
        }
