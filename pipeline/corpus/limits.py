"""Size limits of a turn and of a dialogue. Both are far above any human conversation."""

import polars as pl

MAX_TURN_CHARACTERS = 100_000
MAX_TURNS = 10_000

TURN_LENGTH_CHECK = (
    pl.col("text").str.len_chars() > MAX_TURN_CHARACTERS,
    f"the text is longer than the limit of {MAX_TURN_CHARACTERS:,} characters",
)
TOO_MANY_TURNS_REASON = f"the dialogue is longer than the limit of {MAX_TURNS:,} turns"
