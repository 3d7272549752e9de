"""Predicates for content words and blocked words."""

import polars as pl

from empathflow.pipeline.text.languages import CONTENT_WORD_PATTERN, load_stop_words


def is_content_word(word: pl.Expr, language: str) -> pl.Expr:
    return word.str.contains(CONTENT_WORD_PATTERN) & ~word.is_in(load_stop_words(language))


def is_blocked(word: pl.Expr, blocked_words: pl.Series) -> pl.Expr:
    """Return whether `blocked_words` has `word`, or any part of it between hyphens, underscores and apostrophes."""
    block_list = blocked_words.implode()
    return (
        word.is_in(block_list) | word.str.extract_all(r"[^_'-]+").list.eval(pl.element().is_in(block_list)).list.any()
    )
