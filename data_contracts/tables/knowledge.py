"""Contracts of the tables that describe words."""

import dataframely as dy
import polars as pl

from empathflow.data_contracts.contract import Contract, ForeignKey


class Edges(Contract):
    """One row per ConceptNet edge within the language, unfiltered: duplicates and self-loops are included."""

    line = dy.Int64(primary_key=True, min=1, description="Line number in the dump.")
    head = dy.String(min_length=1, description="Start term, without its URI prefix and with `_` between words.")
    relation = dy.String(min_length=1, description="Relation name, such as `RelatedTo` or `dbpedia/genre`.")
    tail = dy.String(min_length=1, description="End term, in the format of `head`.")
    weight = dy.Float64(description="Edge weight from the dump.")
    confidence = dy.Float64(min=0, max=1, description="(weight - 1) / 9, clipped to [0, 1] (Eq. 1).")

    @dy.rule()
    def confidence_follows_weight(cls) -> pl.Expr:
        return (cls.confidence.col * 9 + 1 - cls.weight.col.clip(1, 10)).abs() < 1e-9


class Lexicon(Contract):
    """One row per term of the VAD lexicon."""

    rules_span_rows = True

    word = dy.String(primary_key=True, min_length=1, description="Lower-cased term.")
    valence = dy.Float64(min=0, max=1, description="Rating from negative (0) to positive (1).")
    arousal = dy.Float64(min=0, max=1, description="Rating from calm (0) to excited (1).")
    dominance = dy.Float64(min=0, max=1, description="Rating from submissive (0) to dominant (1).")
    intensity = dy.Float64(min=0, max=1, description="Emotion intensity (Eq. 2), min-max scaled over the lexicon.")

    @dy.rule()
    def intensity_spans_zero_to_one(cls) -> pl.Expr:
        return (cls.intensity.col.min() == 0) & (cls.intensity.col.max() == 1)


class Vectors(Contract):
    """One row per word with a pretrained vector."""

    word = dy.String(primary_key=True, min_length=1, description="Word, unchanged from the source.")
    vector = dy.List(dy.Float32(), min_length=1, description="Embedding, unchanged from the source.")

    @dy.rule()
    def vectors_have_one_length(cls) -> pl.Expr:
        return cls.vector.col.list.len() == cls.vector.col.list.len().first()


class BlockedWords(Contract):
    """One row per word that is excluded from concepts and replies."""

    word = dy.String(primary_key=True, min_length=1, description="Lower-cased word.")


class Concepts(Contract):
    """One row per word and rank, with the word's top-scoring concepts. Not limited to the corpus's words."""

    references = (ForeignKey(("word",), "vectors"), ForeignKey(("concept",), "vectors", ("word",)))
    rules_span_rows = True

    word = dy.String(primary_key=True, description="Word that the concept was retrieved for.")
    rank = dy.Int32(primary_key=True, min=1, description="Rank by `score`. 1 is the highest.")
    concept = dy.String(description="A ConceptNet neighbour of the word.")
    relation = dy.String(description="Relation of the highest-scoring edge between word and concept.")
    intensity = dy.Float64(min=0, max=1, description="Emotion intensity of the concept.")
    similarity = dy.Float64(min=-1, max=1, description="Cosine similarity of the word and concept vectors.")
    confidence = dy.Float64(min=0, max=1, description="Confidence of the edge.")
    score = dy.Float64(description="intensity + similarity + confidence (Eq. 3).")

    @dy.rule()
    def score_is_the_sum_of_its_parts(cls) -> pl.Expr:
        return (cls.intensity.col + cls.similarity.col + cls.confidence.col - cls.score.col).abs() < 1e-9

    @dy.rule()
    def rank_follows_score(cls) -> pl.Expr:
        return cls.score.col.diff().over("word", order_by="rank") <= 0

    @dy.rule()
    def ranks_have_no_gaps(cls) -> pl.Expr:
        return cls.rank.col <= pl.len().over("word")

    @dy.rule()
    def concept_differs_from_word(cls) -> pl.Expr:
        return cls.concept.col != cls.word.col

    @dy.rule()
    def concept_is_ranked_once(cls) -> pl.Expr:
        return pl.struct("word", "concept").is_unique()
