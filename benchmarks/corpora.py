"""Generate large benchmark inputs from the real data."""

from itertools import cycle, product
from pathlib import Path

import polars as pl

DIALOGUE_CSV_HEADER = "conv_id,utterance_idx,context,prompt,utterance"
SYLLABLES = [consonant + vowel for consonant, vowel in product("bdfgklmnprstvz", "aeiou")]


def write_dialogue_copies(utterances: pl.DataFrame, output_directory: Path, copy_count: int) -> Path:
    """Write `copy_count` copies of each dialogue, each with a unique ID, and return `output_directory`."""
    output_directory.mkdir()
    escaped = utterances.with_columns(pl.col("situation", "text").fill_null("").str.replace_all(",", "_comma_"))
    for (split,), rows in escaped.group_by("split"):
        lines = rows.select(pl.concat_str("dialogue_id", "turn", "emotion", "situation", "text", separator=","))
        with (output_directory / f"{split}.csv").open("w", encoding="utf-8") as file:
            print(DIALOGUE_CSV_HEADER, file=file)
            for copy_index in range(copy_count):
                file.writelines(f"{copy_index}:{line}\n" for line in lines.to_series())
    return output_directory


def write_corpus(utterances: pl.DataFrame, path: Path, turn_count: int) -> Path:
    """Write the dialogues, repeated, as a support desk export with synthetic names, addresses and numbers to mask."""
    synthetic_names = pl.Series(["".join(parts).title() for parts in product(SYLLABLES, repeat=3)])
    with path.open("wb") as file:
        for row_offset in range(0, turn_count, utterances.height):
            ticket = pl.col("dialogue_id").rle_id() + row_offset
            row_index = pl.row_index() + row_offset
            is_customer = pl.col("role") == "speaker"
            customer = pl.lit(synthetic_names).gather(ticket % 20_000)
            name = pl.when(is_customer).then(
                customer + " " + pl.lit(synthetic_names).gather(ticket % len(synthetic_names))
            )
            suffix = (
                pl.when(row_index % 10 == 0)
                .then(" Thanks, " + customer + ".")
                .when(row_index % 50 == 1)
                .then(pl.format(" Write to {}@example.com or call (555) 555-0142.", customer))
                .otherwise(pl.lit(""))
            )
            utterances.head(turn_count - row_offset).select(
                ticket_id=ticket,
                timestamp=pl.from_epoch(row_index + 1_700_000_000).dt.to_string("%F %T"),
                role=pl.when(is_customer).then(pl.lit("customer")).otherwise(pl.lit("agent")),
                name=name.otherwise(pl.lit(synthetic_names).gather(ticket % 50)),
                message=pl.format("{}{} Case {}.", "text", suffix, ticket),  # unique, or copies count as leakage
                emotion="emotion",
            ).write_csv(file, include_header=not row_offset)
    return path


def write_vectors(vectors: pl.DataFrame, path: Path, word_count: int) -> Path:
    """Write `vectors` in GloVe's text format, repeated under synthetic words up to `word_count`. Return `path`."""
    vector_texts = vectors["vector"].list.eval(pl.element().round(5).cast(pl.String)).list.join(" ")
    words = [*vectors["word"], *(f"made-up-{index}" for index in range(word_count - vectors.height))]
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{word} {vector}\n" for word, vector in zip(words, cycle(vector_texts.to_list())))
    return path
