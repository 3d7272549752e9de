"""Masking participants' names, but not ordinary words with the same spelling."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path

import regex

from empathflow.pipeline.corpus.masking.identifiers import UNSPACED_SCRIPTS, format_placeholder
from empathflow.pipeline.text.languages import ENGLISH, load_stop_words
from empathflow.pipeline.text.role_words import remove_role_words

WORD_PATTERN = rf"[[\p{{L}}\p{{M}}]--[{UNSPACED_SCRIPTS}]]+"
NAME_PLACEHOLDER = format_placeholder("name")
HONORIFICS = {"mr", "mrs", "ms", "miss", "dr"}
WORDS_BEFORE_NAME = {"hi", "hello", "hey", "dear", "thanks", "bye", "goodbye", "regards", *HONORIFICS}
WORDS_BEFORE_DATE = {"in", "since", "until", "last", "next"}
WORDS_AFTER_VERB = frozenset(
    {"i", "you", "he", "she", "it", "we", "they", "me", "us", "him", "her", "them", "my", "your", "our", "his"}
    | {"the", "a", "an", "this", "that", "these", "there", "all", "so", "not", "do", "be", "to", "as", "of"}
)
WORDS_AFTER_NAME = {"said", "says", "told", "promised", "asked", "called", "helped", "from", "and"}

_WORD_SPLIT_PATTERN = regex.compile(f"({WORD_PATTERN})", regex.V1)
_NAME_PART_PATTERN = regex.compile(rf"(?<![^\W_]){WORD_PATTERN}(?=\d*(?![^\W_]))|[{UNSPACED_SCRIPTS}]+", regex.V1)
_MATCH_UNSPACED_SCRIPT = regex.compile(f"[{UNSPACED_SCRIPTS}]").match
_SEARCH_SENTENCE_END = regex.compile(r"[.!?:\n]").search
_EMAIL_DOMAIN_PATTERN = regex.compile(r"(?<=\S)@\S+")
_REPEATED_PLACEHOLDER_PATTERN = regex.compile(f"{NAME_PLACEHOLDER}(?:[ -]{NAME_PLACEHOLDER})+")


class NameMasker:
    """Masks the names in a corpus's participant labels. The rules are broader in a participant's own dialogues."""

    def __init__(self, labels: Iterable[str], exempt_words: Collection[str]) -> None:
        self._excluded_words = _load_word_list("not_names.txt").union(
            word for text in exempt_words for word in (text.lower(), *text.lower().split())
        )
        self._ambiguous_names = _load_word_list("names_and_words.txt").union(load_stop_words(ENGLISH))
        self._parts_by_label = {label: self.split_name(label) for label in labels}
        self._adjacent_part_pairs = {pair for parts in self._parts_by_label.values() for pair in pairwise(parts)}
        variants = {
            variant
            for parts in self._parts_by_label.values()
            for part in parts
            for variant in _generate_name_variants(part)
        }
        self.unspaced_names = {variant for variant in variants if _MATCH_UNSPACED_SCRIPT(variant)}
        self.spaced_names = variants - self.unspaced_names
        self._full_name_parts = {part for parts in self._parts_by_label.values() for part in parts if len(part) > 2}
        self._get_cached_variants = lru_cache(maxsize=1)(self._collect_participant_variants)

    def mask_names(
        self, text: str, participants: tuple[str, ...], unspaced_names: list[str], counts: Counter[str]
    ) -> str:
        """Return `text` with names masked, and add their number to `counts`.

        `participants` are the labels in the text's dialogue. `unspaced_names` are the names in unspaced scripts that
        occur in `text`.
        """
        participant_names = self._get_cached_variants(participants)
        initial_count = text.count(NAME_PLACEHOLDER)
        # Words at even indices and separators at odd ones, padded with an empty word at each end.
        segments = ["", *_WORD_SPLIT_PATTERN.split(text), "", ""]
        lowered = [piece.lower() for piece in segments]
        candidate_indices = [index for index in range(2, len(lowered) - 2, 2) if lowered[index] in self.spaced_names]
        for index in [
            index
            for index in candidate_indices
            if self._is_name(segments, lowered, index, lowered[index] in participant_names)
        ]:
            segments[index] = NAME_PLACEHOLDER
        text = _REPEATED_PLACEHOLDER_PATTERN.sub(NAME_PLACEHOLDER, "".join(segments))
        for name in sorted(unspaced_names, key=len, reverse=True):
            if name in participant_names or name in self._full_name_parts:
                text = text.replace(name, NAME_PLACEHOLDER)
        counts["name"] += text.count(NAME_PLACEHOLDER) - initial_count
        return text

    def _is_name(self, segments: list[str], lowered: list[str], index: int, is_participant: bool) -> bool:
        word = lowered[index]
        previous = lowered[index - 2]
        following = lowered[index + 2] if lowered[index + 1] == " " else ""
        if (word, following) in self._adjacent_part_pairs or (
            lowered[index - 1] == " " and (previous, word) in self._adjacent_part_pairs
        ):
            return True
        is_ambiguous = word in self._ambiguous_names
        if is_participant and not is_ambiguous:
            return True
        if previous in WORDS_BEFORE_NAME and (not is_ambiguous or not following):
            return True
        if not segments[index].istitle() or (is_ambiguous and not is_participant):
            return False
        if previous in HONORIFICS or (previous and not _SEARCH_SENTENCE_END(lowered[index - 1])):
            return not is_ambiguous or not (previous in WORDS_BEFORE_DATE or lowered[index + 1].strip()[:1].isdigit())
        return following not in WORDS_AFTER_VERB if is_participant else following in WORDS_AFTER_NAME

    def split_name(self, label: str) -> tuple[str, ...]:
        """Return the lower-cased parts of the name in `label`. Of an e-mail address, only the local part counts."""
        text = remove_role_words(_EMAIL_DOMAIN_PATTERN.sub("", label[:200].lower()))
        return tuple(
            part for part in _NAME_PART_PATTERN.findall(text) if len(part) > 1 and part not in self._excluded_words
        )

    def _collect_participant_variants(self, participants: tuple[str, ...]) -> set[str]:
        return {
            variant
            for label in participants
            for part in self._parts_by_label[label]
            for variant in _generate_name_variants(part)
        }


@cache
def _load_word_list(name: str) -> frozenset[str]:
    return frozenset((Path(__file__).parents[2] / "text" / "wordlists" / name).read_text(encoding="utf-8").split())


def _generate_name_variants(part: str) -> tuple[str, ...]:
    """Return `part` and its variants: the last two of three Chinese or Korean characters, or `part` without accents."""
    if _MATCH_UNSPACED_SCRIPT(part):
        return (part, part[1:]) if len(part) == 3 else (part,)
    return (part,) if part.isascii() else (part, regex.sub(r"\p{M}", "", unicodedata.normalize("NFD", part)))
