"""Masking a user's corpus, before any of it is stored or sent to a cluster."""

import logging
from collections import Counter

import polars as pl

from empathflow.data_contracts.counters import COUNTER_TEXTS
from empathflow.data_contracts.settings.corpus import CorpusSettings
from empathflow.pipeline.corpus.masking.dialogue_ids import SecretLoader, compute_split_keys, detect_names, hash_ids
from empathflow.pipeline.corpus.masking.identifiers import (
    COUNTER_KEY_BY_KIND,
    IDENTIFIER_PREFILTER,
    mask_identifiers,
)
from empathflow.pipeline.corpus.masking.names import WORD_PATTERN, NameMasker
from empathflow.pipeline.sources.io.rejects import MAX_RAW_CHARACTERS

log = logging.getLogger(__name__)

LONG_PHONE_NUMBER_PATTERN = r"(^|\D)\d{13,15}($|\D)"
"""In an ID, this counts as a phone number even after a word such as `ticket`."""
ROW_BATCH_SIZE = 50_000
HEXADECIMAL_ID_PATTERN = r"(?i)^([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d*[a-f][0-9a-f]{6,})(~copy\d+)?$"
"""A UUID or a hash, parts of which can look like a phone number."""


def mask_rows(
    rows: pl.DataFrame,
    participants: pl.DataFrame,
    settings: CorpusSettings,
    load_secret: SecretLoader,
    counters: Counter[str],
) -> pl.DataFrame:
    """Return `rows` with `text` and `situation` masked, and `dialogue` hashed where it could identify someone."""
    masker = _Masker(participants, settings)
    dialogues = rows["dialogue"]
    if not masker.name_masker.spaced_names and not masker.name_masker.unspaced_names:
        log.warning("No column holds the participants' names, so none is masked. Set corpus.name_columns.")
    situations = rows.select("dialogue", "situation").drop_nulls().unique("dialogue", keep="first")
    rows = rows.with_columns(
        masker.mask_texts(rows["text"], dialogues),
        situation=pl.col("dialogue").replace_strict(
            situations["dialogue"], masker.mask_texts(situations["situation"], situations["dialogue"]), default=None
        ),
    )
    counters.update({COUNTER_TEXTS[key]: masker.counts[kind] for kind, key in COUNTER_KEY_BY_KIND.items()})

    ids = dialogues.unique()
    ids = ids.filter(~ids.str.contains(HEXADECIMAL_ID_PATTERN))
    maskable_ids = ids.filter((masker.mask_texts(ids, ids) != ids) | ids.str.contains(LONG_PHONE_NUMBER_PATTERN))
    ids_with_names = ids.filter(detect_names(ids, masker.participants, masker.name_masker))
    text_hash_ids = dialogues.filter(rows["id_is_text_hash"])  # hashes of the unmasked text
    private_ids = pl.concat([maskable_ids, ids_with_names, text_hash_ids]).unique()
    counters[COUNTER_TEXTS["hashed_ids"]] = len(private_ids)
    return rows.with_columns(
        pl.col("dialogue").replace(private_ids, hash_ids(private_ids, load_secret)),
        pl.col("split_key").replace(maskable_ids, compute_split_keys(maskable_ids)),
    ).drop("speaker", "names", strict=False)


def mask_rejected_rows(rejected: pl.DataFrame) -> pl.DataFrame:
    """Return `rejected` with letters as `x` and digits as `0`. A malformed row may hold a name that no other has."""
    raw = pl.col("raw").str.head(MAX_RAW_CHARACTERS)
    return rejected.with_columns(raw.str.replace_all(r"[\p{L}\p{M}]", "x").str.replace_all(r"\p{N}", "0"))


class _Masker:
    """Polars selects the texts that may need masking, and only those are processed in Python."""

    def __init__(self, labels: pl.DataFrame, settings: CorpusSettings) -> None:
        self.counts = Counter[str]()
        exempt_words = (*settings.unmasked_words, *settings.speaker_roles, *settings.listener_roles)
        self.name_masker = NameMasker(labels["value"].unique(), exempt_words)
        labels_by_dialogue = labels.group_by("dialogue").agg(pl.col("value").unique())
        self.participants = {dialogue: tuple(labels) for dialogue, labels in labels_by_dialogue.iter_rows()}
        self.name_words = pl.Series(list(self.name_masker.spaced_names), dtype=pl.String).implode()

    def mask_texts(self, texts: pl.Series, dialogues: pl.Series) -> pl.Series:
        rows = pl.DataFrame({"text": texts, "dialogue": dialogues})
        masked_batches = (self._mask_names(self._mask_identifiers(batch)) for batch in rows.iter_slices(ROW_BATCH_SIZE))
        return pl.concat([texts.clear(), *masked_batches]).alias(texts.name)

    def _mask_identifiers(self, rows: pl.DataFrame) -> pl.DataFrame:
        texts = rows["text"].clone()
        if len(indices := texts.str.contains(IDENTIFIER_PREFILTER).arg_true()):
            texts.scatter(indices, [mask_identifiers(text, self.counts) for text in texts.gather(indices)])
        return rows.with_columns(texts)

    def _mask_names(self, rows: pl.DataFrame) -> pl.Series:
        texts = rows["text"].clone()
        is_name_word = (
            pl.col("text")
            .str.to_lowercase()
            .str.extract_all(WORD_PATTERN)
            .list.eval(pl.element().is_in(self.name_words))
        )
        unspaced = pl.col("text").str.extract_many(list(self.name_masker.unspaced_names) or ["\0"], overlapping=True)
        candidates = rows.with_columns(unspaced=unspaced, row_index=pl.row_index())
        candidates = candidates.filter(is_name_word.list.any() | (pl.col("unspaced").list.len() > 0))
        if candidates.height:
            candidate_rows = candidates.select("text", "dialogue", pl.col("unspaced").list.unique()).iter_rows()
            masked_texts = [
                self.name_masker.mask_names(text, self.participants[dialogue], unspaced_names, self.counts)
                for text, dialogue, unspaced_names in candidate_rows
            ]
            texts.scatter(candidates["row_index"], masked_texts)
        return texts
