"""Normalization, tokenization and detokenization, shared by the corpus and by text typed at `reply`."""

import re
from collections.abc import Sequence

import polars as pl

from empathflow.pipeline.text.languages import CHINESE, ELISION_LANGUAGES, ENGLISH, HAN_PATTERN, insert_word_spaces

_INVISIBLE_PATTERN = r"[\p{Cf}\p{Cc}\x{FE0F}&&\S]"
_APOSTROPHE_PATTERN = r"\b[\x{2018}\x{2019}\x{B4}`]\b"
_CONTRACTIONS = (
    (r"\bcan(?:'t|not)\b", "can not"),
    (r"\bwon't\b", "will not"),
    (r"\b(do|does|did|is|are|was|were|has|have|had|could|should|would|must|need)n't\b", "${1} not"),
    (r"\b(it|that|what|there|here|he|she|who|how|where)'s\b", "${1} is"),
    (r"\b(i|you|he|she|we|they)'d\b", "${1} would"),
    (r"\b'm\b", " am"),
    (r"\b're\b", " are"),
    (r"\b've\b", " have"),
    (r"\b'll\b", " will"),
    (r"\b's\b", " 's"),
)
_TOKEN_PATTERN = r"\.\.\.|'s\b|\d+(?:[.,:]\d+)+|\w+(?:['-]\w+)*|\S"
_FULL_WIDTH_PUNCTUATION = {mark: chr(ord(mark) + 0xFEE0) for mark in ",?!:;()"}
_CHINESE_PATTERN = rf"{HAN_PATTERN}|[\u3000-\u303f\uff00-\uffef]"


def normalize_text(text: pl.Expr) -> pl.Expr:
    """Return `text` in lower-case NFKC, with ASCII apostrophes and without invisible characters.

    An entry of a word list must be normalized in order to match a token.
    """
    # Replace apostrophes before NFKC, which decomposes an acute accent into a space and a combining mark.
    text = text.str.replace_all(_INVISIBLE_PATTERN, "").str.replace_all(_APOSTROPHE_PATTERN, "'")
    return text.str.normalize("NFKC").str.to_lowercase()


def tokenize_text(text: pl.Expr, language: str) -> pl.Expr:
    """Return the lower-case word and punctuation tokens of `text`, with common English contractions expanded."""
    text = normalize_text(text).str.replace_all(r"\.{2,}", "...")
    if language == CHINESE:
        text = text.map_elements(insert_word_spaces, pl.String)
    if language == ENGLISH:
        for pattern, replacement in _CONTRACTIONS:
            text = text.str.replace_all(pattern, replacement)
    return text.str.extract_all(rf"\w+'\b|{_TOKEN_PATTERN}" if language in ELISION_LANGUAGES else _TOKEN_PATTERN)


def has_tokens(text: pl.Expr) -> pl.Expr:
    """Return whether `tokenize_text` would give at least one token."""
    return text.str.contains(rf"[\S--[{_INVISIBLE_PATTERN}]]")


def detokenize_text(tokens: Sequence[str], language: str) -> str:
    """Return `tokens` joined with conventional spacing, punctuation and capitalization."""
    text = " ".join(tokens)
    if language == CHINESE:
        text = " ".join(_FULL_WIDTH_PUNCTUATION.get(token, token) for token in tokens)
        return re.sub(f" (?={_CHINESE_PATTERN})|(?<={_CHINESE_PATTERN}) ", "", text)
    if language == ENGLISH:
        text = re.sub(r"\bi\b", "I", re.sub(r"\bcan not\b(?!-)", "cannot", text))
    if language in ELISION_LANGUAGES:
        text = re.sub(r"(?<=\w') ", "", text)
    text = re.sub(r'" ([^"]*) "', r'"\1"', text)
    text = re.sub(r" (?=[.,!?;%]|'s\b|:(?! [()])|[)\u201d])|(?<=[($\u201c])(?<!: \() ", "", text)
    text = re.sub(r": \(", ":(", text)
    return re.sub(r"(?:^|(?<=[.!?] ))\w", lambda match: match[0].upper(), text)
