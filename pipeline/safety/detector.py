"""Detecting a crisis in the speaker's turns, by fixed phrases and a linear classifier. It needs no network or run."""

import logging
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from empathflow.data_contracts.codes import CRISIS_CATEGORIES, CrisisCategory
from empathflow.pipeline.safety.features import extract_features, read_sections, split_words
from empathflow.pipeline.text.languages import ENGLISH

log = logging.getLogger(__name__)

WEIGHTS_PATH = Path(__file__).with_name("weights.parquet")
BIAS = ""
"""The feature whose weights are the classifier's intercepts. It is the first row of the weights."""
THRESHOLDS: dict[CrisisCategory, float] = {"self_harm": 1.0, "abuse": 1.4, "violence": 1.4, "medical_emergency": 0.4}
"""The log-odds above which a passage is flagged. docs/safety.md says how they were chosen."""
WINDOW_WORD_COUNT = 40
MIN_SENTENCE_WORD_COUNT = 3
SENTENCE_PENALTY = 1.0
"""Subtracted from the log-odds of a sentence that is scored without the rest of its turn."""
LENGTH_EXPONENT = 0.4

_SENTENCE_END = re.compile(r"[.!?\n]+")


class CrisisClassifier:
    """One logistic regression for each crisis, against no crisis."""

    def __init__(self, weights: pl.DataFrame) -> None:
        self._indices = {feature: index for index, feature in enumerate(weights["feature"].to_list())}
        self._weights = np.ascontiguousarray(weights.select(CRISIS_CATEGORIES).to_numpy())
        self._offsets = self._weights[self._indices[BIAS]] - [THRESHOLDS[crisis] for crisis in CRISIS_CATEGORIES]

    def compute_margins(self, words: list[str]) -> list[float]:
        """Return the log-odds of each of `CRISIS_CATEGORIES` in a passage, less its threshold."""
        features = extract_features(words)
        indices = sorted(filter(None, map(self._indices.get, features)))  # so that the sum does not follow hash order
        margins = self._offsets + self._weights.take(indices, 0).sum(0) * compute_feature_scale(len(features))
        return list(margins.tolist())


def detect_crisis(history: Sequence[str]) -> CrisisCategory | None:
    """Return the crisis in the first speaker's turn that shows one. The turns alternate, and the speaker's is last.

    A turn's result does not depend on later turns, so a conversation stays flagged with the same crisis.
    """
    previous_words: list[str] = []
    for turn in history[1 - len(history) % 2 :: 2]:
        sentences = [words for sentence in _SENTENCE_END.split(turn) if (words := split_words(sentence))]
        if crisis := _classify_turn(sentences, previous_words):
            return crisis
        previous_words = [*chain.from_iterable(sentences)]
    return None


def _classify_turn(sentences: list[list[str]], previous_words: list[str]) -> CrisisCategory | None:
    """Return the crisis of a fixed phrase, or else the one with the greatest positive margin in any passage."""
    classifier = load_classifier()
    margin, crisis = max(
        (margin - penalty, crisis)
        for passage, penalty in _iterate_passages(sentences, previous_words)
        for margin, crisis in zip(classifier.compute_margins(passage), CRISIS_CATEGORIES, strict=True)
    )
    return match_patterns(sentences) or (crisis if margin > 0 else None)


def _iterate_passages(sentences: list[list[str]], previous_words: list[str]) -> Iterator[tuple[list[str], float]]:
    """Yield each passage of a turn with its penalty. Short passages keep ordinary text from diluting a crisis."""
    words = [*chain.from_iterable(sentences)]
    stride = WINDOW_WORD_COUNT // 2
    for start in range(0, max(len(words) - stride, 1), stride):
        yield words[start : start + WINDOW_WORD_COUNT], 0
    if previous_words:  # a crisis can be told over two messages
        yield previous_words[-stride:] + words[:stride], 0
    for sentence in sentences if len(sentences) > 1 else ():
        if MIN_SENTENCE_WORD_COUNT <= len(sentence) <= WINDOW_WORD_COUNT:
            yield sentence, SENTENCE_PENALTY


def match_patterns(sentences: list[list[str]]) -> CrisisCategory | None:
    """Return the first crisis of which a sentence holds a phrase of patterns.txt."""
    text = "\n".join(f" {' '.join(words)}" for words in sentences)
    return next((crisis for crisis, pattern in _load_patterns().items() if pattern.search(text)), None)


def warn_of_unknown_language(run_name: str, language: str) -> None:
    if language != ENGLISH:
        log.warning(
            "The crisis check knows only English, and the run %s has corpus.language=%s. "
            "A message about suicide, abuse, violence or a medical emergency in that language gets the model's reply.",
            run_name,
            language,
        )


def compute_feature_scale(feature_count: int) -> float:
    """Return the value of each feature of a passage, which is lower in a longer passage."""
    return float((100 / max(feature_count, 1)) ** LENGTH_EXPONENT)


@cache
def load_classifier() -> CrisisClassifier:
    return CrisisClassifier(pl.read_parquet(WEIGHTS_PATH.read_bytes()))


@cache
def _load_patterns() -> dict[CrisisCategory, re.Pattern[str]]:
    sections = read_sections("patterns.txt")
    return {crisis: re.compile(f" (?:{'|'.join(sections[crisis])})", re.MULTILINE) for crisis in CRISIS_CATEGORIES}
