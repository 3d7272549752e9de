"""Assigning the role speaker or listener to each row of a dialogue."""

import polars as pl

from empathflow.data_contracts.settings.corpus import CorpusSettings
from empathflow.pipeline.text.role_words import CHINESE_LISTENERS, CHINESE_SPEAKERS, LISTENER_WORDS, SPEAKER_WORDS
from empathflow.pipeline.text.tokenizer import normalize_text

SYSTEM_ROLE = "system"
"""The listener in some corpora. In a corpus with another listener, it marks the chat program's notices."""


def assign_roles(rows: pl.DataFrame, settings: CorpusSettings) -> pl.DataFrame:
    """Return `rows` with `role` as speaker or listener (null for a notice), and `person`, a hash per participant."""
    participant_role = pl.col("role").drop_nulls().first().over("dialogue", "speaker")
    rows = rows.with_columns(pl.coalesce("role", pl.when(pl.col("speaker").is_not_null()).then(participant_role)))
    label = pl.coalesce("role", "speaker")
    labels = rows.select(label.unique())[:, 0]
    label_roles = labels.to_frame("label").select(_classify_role(pl.col("label"), settings)).to_series()
    label_roles = label_roles.replace(SYSTEM_ROLE, "notice" if "listener" in label_roles else "listener")
    rows = rows.with_columns(
        label_role=label.replace_strict(labels, label_roles, default=None, return_dtype=pl.String),
        person=normalize_text(pl.concat_str("role", "speaker", separator="\n", ignore_nulls=True)).hash(),
    )
    label_role = pl.col("label_role")
    person = pl.col("person")
    has_speaker_label = label_role.eq_missing("speaker")
    has_listener_label = label_role.eq_missing("listener")
    is_message = label_role.ne_missing("notice")
    is_speaker = (
        pl.when((has_speaker_label.any() & (is_message & ~has_speaker_label).any()).over("dialogue"))
        .then(has_speaker_label)
        .when(has_listener_label.any().over("dialogue"))
        .then(~has_listener_label)
        .otherwise(person == person.filter(is_message).first().over("dialogue"))
    )
    role = pl.when(is_speaker).then(pl.lit("speaker")).otherwise(pl.lit("listener"))
    return rows.with_columns(role=pl.when(is_message).then(role)).drop("label_role")


def contains_role_label(labels: pl.Series, settings: CorpusSettings) -> bool:
    return bool(labels.unique().to_frame("label").select(_classify_role(pl.col("label"), settings)).to_series().count())


def _classify_role(label: pl.Expr, settings: CorpusSettings) -> pl.Expr:
    """Return the role that `label` denotes, or null. A listener word takes precedence, as in `customer support`."""
    normalized_label = normalize_text(label)
    words = normalize_text(label.str.replace_all(r"(\p{Ll})(\p{Lu})", "${1} ${2}")).str.replace_all(r"[\d_]", " ")

    def matches_any(role_names: tuple[str, ...]) -> pl.Expr:
        return normalized_label.is_in(
            pl.select(normalize_text(pl.lit(pl.Series(role_names, dtype=pl.String)))).to_series().implode()
        )

    return (
        pl.when(matches_any(settings.speaker_roles))
        .then(pl.lit("speaker"))
        .when(matches_any(settings.listener_roles))
        .then(pl.lit("listener"))
        .when(words.str.contains(rf"\b({LISTENER_WORDS})\b|^(ai|model|sys)$|{CHINESE_LISTENERS}"))
        .then(pl.lit("listener"))
        .when(words.str.contains(rf"\b({SPEAKER_WORDS})\b|{CHINESE_SPEAKERS}"))
        .then(pl.lit("speaker"))
        .when(normalized_label == SYSTEM_ROLE)
        .then(pl.lit(SYSTEM_ROLE))
    )
