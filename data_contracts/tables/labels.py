"""Contracts of the derived tables that DV-ERG and its baselines train on."""

import dataframely as dy
import polars as pl

from empathflow.data_contracts.codes import CONTENT_WORD_CLASS, FUNCTION_WORD_CLASS, GIVEN_ORIGIN, MODEL_LABELED
from empathflow.data_contracts.contract import Contract, ForeignKey, create_fraction_column
from empathflow.data_contracts.tables.corpus import create_split_column

_VOCABULARY_REFERENCES = (ForeignKey(("word",), "vocabulary", ("token",)),)


def _create_origin_column() -> dy.String:
    return dy.String(
        regex=f"^({GIVEN_ORIGIN}$|{MODEL_LABELED} by )", description="`given`, or `model-labelled by RUN`."
    )


class Pairs(Contract):
    """One row per sample, in the order of `samples`: a response, the preceding turn and the emotion of each."""

    references = (ForeignKey(("sample_id", "split"), "samples"),)

    sample_id = dy.String(primary_key=True, description="Sample ID.")
    split = create_split_column()
    question = dy.String(min_length=1, description="Text of the last turn of the history.")
    response = dy.String(min_length=1, description="Text of the listener's turn.")
    question_emotion = dy.String(min_length=1, description="Label of the sample, or else the labeller's prediction.")
    question_origin = _create_origin_column()
    response_emotion = dy.String(min_length=1, description="Label of the turn, or else the labeller's prediction.")
    response_origin = _create_origin_column()


class WordClasses(Contract):
    """One row per word that a dynamic vocabulary can contain."""

    references = _VOCABULARY_REFERENCES

    word = dy.String(primary_key=True, description="A token of the vocabulary.")
    word_class = dy.String(
        check={"is_known": lambda name: name.is_in([CONTENT_WORD_CLASS, FUNCTION_WORD_CLASS])},
        description="`content`, or `function` for any other token with over 10 occurrences in training responses.",
    )
    count = dy.Int64(min=0, description="Number of occurrences in the training responses.")


class Topics(Contract):
    """One row per LDA topic and content word of the training split."""

    references = _VOCABULARY_REFERENCES
    rules_span_rows = True

    topic = dy.Int32(primary_key=True, min=0, description="0-based topic index.")
    word = dy.String(primary_key=True, description="A token of the vocabulary.")
    probability = create_fraction_column("Probability of the word, given the topic.")

    @dy.rule()
    def probabilities_of_a_topic_add_up_to_one(cls) -> pl.Expr:
        return (cls.probability.col.sum().over("topic") - 1).abs() < 1e-3
