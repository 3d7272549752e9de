"""Detecting participants' names in dialogue IDs, and hashing IDs with a secret key."""

import hashlib
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise, permutations

import polars as pl
import regex
import xxhash

from empathflow.pipeline.corpus.masking.names import WORD_PATTERN, NameMasker

SecretLoader = Callable[[], bytes]
MIN_PART_LENGTH = 4
MIN_COMPOUND_LENGTH = 5
"""Shorter names occur in other words by chance, as `sam` does in `sample`, so they match only as whole tokens."""

_CAMEL_CASE_BOUNDARY = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})")
_TOKEN_PATTERN = regex.compile(WORD_PATTERN, regex.V1)
_COMBINING_MARK = regex.compile(r"\p{M}")


def hash_ids(dialogue_ids: pl.Series, load_secret: SecretLoader) -> pl.Series:
    """Return the keyed BLAKE2b hash of each ID. With no IDs, the secret is neither read nor created."""
    secret = load_secret() if len(dialogue_ids) else b""
    hashes = [hashlib.blake2b(value.encode(), key=secret, digest_size=8).hexdigest() for value in dialogue_ids]
    return pl.Series(hashes, dtype=pl.String)


def compute_split_keys(dialogue_ids: pl.Series) -> pl.Series:
    """Return the `split_key` of IDs that masking would alter. Any other ID is its own `split_key`.

    Changing either rule would move existing dialogues between splits. This hash is unkeyed, so it is never stored.
    """
    return pl.Series([xxhash.xxh3_64_hexdigest(value.encode()) for value in dialogue_ids], dtype=pl.String)


def detect_names(
    dialogue_ids: pl.Series, participants: Mapping[str, tuple[str, ...]], name_masker: NameMasker
) -> pl.Series:
    """Return whether each ID contains a name, in any letter case and with any separator or none.

    Any part of the name of one of the dialogue's own `participants` matches. Others' names match only as compounds.
    """
    parts_by_label = {
        label: [_remove_accents(part) for part in name_masker.split_name(_CAMEL_CASE_BOUNDARY.sub(" ", label))]
        for label in set[str]().union(*participants.values())
    }
    all_compounds = _join_name_parts(pair for parts in parts_by_label.values() for pair in pairwise(parts))

    def contains_name(dialogue_id: str) -> bool:
        tokens = _TOKEN_PATTERN.findall(_remove_accents(_CAMEL_CASE_BOUNDARY.sub(" ", dialogue_id).lower()))
        if not tokens:
            return False
        candidates = {*tokens, *(first + second for first, second in pairwise(tokens))}
        letters = "".join(tokens)
        if any(len(candidate) >= MIN_COMPOUND_LENGTH for candidate in candidates & all_compounds):
            return True
        for parts in (parts_by_label[label] for label in participants[dialogue_id]):
            compounds = _join_name_parts(permutations(parts, 2))
            for aliases, min_length in ((parts, MIN_PART_LENGTH), (compounds, MIN_COMPOUND_LENGTH)):
                if any(alias in (letters if len(alias) >= min_length else candidates) for alias in aliases):
                    return True
        return False

    return pl.Series([contains_name(dialogue_id) for dialogue_id in dialogue_ids], dtype=pl.Boolean)


def _join_name_parts(pairs: Iterable[tuple[str, str]]) -> set[str]:
    """Return the usual user names for each pair, such as `marialopez`, `lopezmaria`, `mlopez` and `lopezm`."""
    return {
        compound
        for first, last in pairs
        for compound in (first + last, last + first, first[:1] + last, last + first[:1])
    }


def _remove_accents(text: str) -> str:
    return text if text.isascii() else str(_COMBINING_MARK.sub("", unicodedata.normalize("NFKD", text)))
