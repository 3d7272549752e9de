"""The features of a passage of text that the crisis classifier weighs, in training and in detection alike."""

import re
import unicodedata
from collections import Counter
from functools import cache
from itertools import pairwise, product
from pathlib import Path

PREFIX_LENGTH = 5
"""A word's prefix is a feature too, which covers its other forms and typing errors in its ending."""
MAX_CUE_COUNT = 4

_WORD = re.compile(r"[^\W_]+(?:'[^\W_]+)*")
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff\u0300-\u036f]")
_APOSTROPHE = re.compile("[\u2018\u2019\u02bc`]")
_MASKED_VOWEL = re.compile(r"(?<=[a-z])[1*](?=ll|c[i1*]d|d[ae])")  # k*ll, su1c1de
_SPLIT_MYSELF = re.compile(r"\bmy self\b(?![ -](?:harm|injur|esteem|worth|confidence))")
_NEGATED_VERBS = ("do", "does", "did", "is", "are", "was", "were", "has", "have", "had", "could", "should", "would")
_EXPANSIONS = {
    **{f"{verb}{ending}": f"{verb} not" for verb in _NEGATED_VERBS for ending in ("n't", "nt")},
    **{f"{word}'s": f"{word} is" for word in ("he", "she", "it", "that", "there", "what")},
    **dict.fromkeys(("can't", "cant", "cannot"), "can not"),
    **dict.fromkeys(("won't", "wont"), "will not"),
    **dict.fromkeys(("i'm", "im"), "i am"),
    **dict.fromkeys(("i've", "ive"), "i have"),
    **dict.fromkeys(("wanna", "wana"), "want to"),
    **dict.fromkeys(("gonna", "gunna"), "going to"),
    **dict.fromkeys(("myslef", "meself", "mysef"), "myself"),
    "hes": "he is",
    "shes": "she is",
    "imma": "i am going to",
    "kms": "kill myself",
    "u": "you",
}
_CLITICS = {"m": "am", "re": "are", "ve": "have", "ll": "will", "d": "would", "s": "s"}


def split_words(text: str) -> list[str]:
    """Return the lower-case words of `text`, without accents and with contractions expanded."""
    text = _INVISIBLE.sub("", unicodedata.normalize("NFKD", _APOSTROPHE.sub("'", text.replace("\u00b4", "'")))).lower()
    words: list[str] = []
    for word in _WORD.findall(_SPLIT_MYSELF.sub("myself", _MASKED_VOWEL.sub("i", text))):
        if word in _EXPANSIONS:
            words += _EXPANSIONS[word].split()
        elif "'" in word:
            stem, _, clitic = word.partition("'")
            words += (stem, _CLITICS.get(clitic, clitic))
        else:
            words.append(word)
    return words


def extract_features(words: list[str]) -> set[str]:
    """Return the words, their bigrams, their prefixes and skip-grams of those, and the counts of each class of cue."""
    prefixes = [word[:PREFIX_LENGTH] for word in words]
    cue_counts = _count_cues(words)
    return {
        *words,
        *map(" ".join, pairwise(words)),
        *[f"{prefix}-" for prefix in prefixes],
        *map("_".join, zip(prefixes, prefixes[2:], strict=False)),
        *map("_".join, zip(prefixes, prefixes[3:], strict=False)),
        *[f":{name}>{number}" for name, count in cue_counts.items() for number in range(min(count, MAX_CUE_COUNT))],
    }


def read_sections(file_name: str) -> dict[str, list[str]]:
    """Return the lines under each `:name` heading of a file in this package, without comments."""
    sections: dict[str, list[str]] = {}
    for line in Path(__file__).with_name(file_name).read_text(encoding="utf-8").splitlines():
        if line.startswith(":"):
            lines = sections[line[1:]] = []
        elif not line.startswith("#"):
            lines.append(line)
    return sections


def _count_cues(words: list[str]) -> Counter[str]:
    """Return how many distinct terms of each class `words` hold."""
    cue_classes = _load_cue_classes()
    terms = set()
    for start, term in enumerate(words):
        end = start + 1
        while term in cue_classes:
            terms.add(term)
            term = f"{term} {words[end] if end < len(words) else ''}"
            end += 1
    return Counter([name for term in terms for name in cue_classes[term]])


@cache
def _load_cue_classes() -> dict[str, list[str]]:
    """Return the classes of each term in cues.txt. The first words of a phrase are keys too, perhaps with no class."""
    cue_classes: dict[str, list[str]] = {}
    for name, lines in read_sections("cues.txt").items():
        entries = (entry.split("_") for entry in " ".join(lines).split())
        for words in {words for entry in entries for words in product(*map(_list_forms, entry))}:
            for length in range(1, len(words)):
                cue_classes.setdefault(" ".join(words[:length]), [])
            cue_classes.setdefault(" ".join(words), []).append(name)
    return cue_classes


def _list_forms(entry: str) -> list[str]:
    """Return the regular inflections of an entry that ends in `+`. The misspelt ones among them do no harm."""
    if not entry.endswith("+"):
        return [entry]
    word = entry[:-1]
    stems = [word[:-1]] if word.endswith("e") else [word, word + word[-1]]
    plural = f"{word}es" if word.endswith(("s", "sh", "ch")) else f"{word}s"
    return [word, plural, *(stem + suffix for stem in stems for suffix in ("ed", "ing"))]
