"""Contracts of the tables that describe dialogues."""

import dataframely as dy
import polars as pl

from empathflow.data_contracts.codes import NODE_STATES, ROLES, SPECIAL_TOKENS, SPLITS
from empathflow.data_contracts.contract import Contract, ForeignKey


def create_split_column() -> dy.String:
    return dy.String(check={"is_known": lambda split: split.is_in(SPLITS)}, description="train, valid or test.")


class Utterances(Contract):
    """One row per turn."""

    rules_span_rows = True

    dialogue_id = dy.String(
        primary_key=True,
        min_length=1,
        description="Dialogue ID from the corpus, or its keyed hash if it could identify a person.",
    )
    split = create_split_column()
    turn = dy.Int32(primary_key=True, min=1, description="1-based turn number.")
    role = dy.String(check={"is_known": lambda role: role.is_in(ROLES)}, description="speaker or listener.")
    emotion = dy.String(nullable=True, min_length=1, description="Lower-cased emotion label of the dialogue, if any.")
    turn_emotion = dy.String(
        nullable=True,
        min_length=1,
        description="Emotion label of the turn. Model-labelled if `corpus.labelled_by` is set.",
    )
    situation = dy.String(nullable=True, description="Situation that the speaker was asked to describe.")
    text = dy.String(min_length=1, description="Masked text. For EmpatheticDialogues, the unescaped original text.")
    tokens = dy.List(dy.String(), min_length=1, description="Lower-cased tokens, with contractions expanded.")

    @dy.rule()
    def dialogue_is_in_one_split(cls) -> pl.Expr:
        return cls.split.col.n_unique().over("dialogue_id") == 1

    @dy.rule()
    def dialogue_has_one_emotion(cls) -> pl.Expr:
        return cls.emotion.col.n_unique().over("dialogue_id") == 1

    @dy.rule()
    def turns_have_no_gaps(cls) -> pl.Expr:
        return cls.turn.col <= pl.len().over("dialogue_id")


class Samples(Contract):
    """One row per listener turn, with the preceding turns."""

    references = (ForeignKey(("dialogue_id", "turn", "split"), "utterances"),)

    sample_id = dy.String(primary_key=True, description="Sample ID: `dialogue_id#turn`.")
    dialogue_id = dy.String(description="Dialogue ID.")
    split = create_split_column()
    turn = dy.Int32(min=2, description="Turn number of the response.")
    emotion = dy.String(
        nullable=True, description="Target label: that of the preceding turn, or else that of the dialogue."
    )
    history = dy.List(
        dy.String(),
        min_length=1,
        description="Text of the turns that `history_tokens` covers. The last is never truncated.",
    )
    response = dy.String(min_length=1, description="Text of the listener's turn.")
    history_tokens = dy.List(dy.String(), min_length=1, description="Most recent tokens of the history.")
    history_states = dy.List(
        dy.Int8(min=0, max=len(NODE_STATES) - 1), description="State of each history token: 1 speaker, 2 listener."
    )
    response_tokens = dy.List(dy.String(), min_length=1, description="First tokens of the response.")
    history_tokens_cut = dy.Int64(min=0, description="Number of tokens truncated from the start of the history.")
    response_tokens_cut = dy.Int64(min=0, description="Number of tokens truncated from the end of the response.")

    @dy.rule()
    def history_comes_before_the_response(cls) -> pl.Expr:
        return cls.history.col.list.len() < cls.turn.col

    @dy.rule()
    def every_token_has_a_state(cls) -> pl.Expr:
        return cls.history_tokens.col.list.len() == cls.history_states.col.list.len()


class Vocabulary(Contract):
    """One row per token ID: four special tokens, then training words and concepts by descending count."""

    rules_span_rows = True

    id = dy.Int32(primary_key=True, min=0, description="Token ID. 0 to 3 are `<pad>`, `<unk>`, `<cls>`, `<eos>`.")
    token = dy.String(unique=True, min_length=1, description="Token text.")
    count = dy.Int64(min=0, description="Number of occurrences in the training split.")

    @dy.rule()
    def ids_count_the_rows(cls) -> pl.Expr:
        return cls.id.col == pl.int_range(pl.len())

    @dy.rule()
    def special_tokens_come_first(cls) -> pl.Expr:
        return cls.token.col == cls.id.col.replace_strict(dict(enumerate(SPECIAL_TOKENS)), default=None)

    @dy.rule()
    def commoner_words_come_first(cls) -> pl.Expr:
        return (cls.id.col <= len(SPECIAL_TOKENS)) | (cls.count.col.diff() <= 0)


class Rejects(Contract):
    """One row per rejected input line."""

    source = dy.String(primary_key=True, description="Source name, such as `dialogues` or `conceptnet`.")
    file = dy.String(primary_key=True, description="Name of the file within the source.")
    line = dy.Int64(primary_key=True, min=1, description="1-based line number, including the header.")
    reason = dy.String(min_length=1, description="Reason for the rejection.")
    raw = dy.String(description="First 1,000 characters of the line. In a masked corpus, only their character pattern.")
