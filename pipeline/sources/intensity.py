"""Emotional intensity (MK-EDG, Eq. 2)."""

import polars as pl

NEUTRAL_VAD_VALUE = 0.5
"""The valence and arousal of a word that is not in the lexicon."""


def compute_intensity(valence: pl.Expr, arousal: pl.Expr) -> pl.Expr:
    """Return the distance from neutral valence and zero arousal, min-max scaled over the lexicon."""
    distance = _compute_distance(valence, arousal)
    return _scale_min_max(distance, distance)


def compute_unknown_intensity(lexicon: pl.LazyFrame) -> float:
    """Return the intensity of a word that is not in `lexicon`, on its scale, or 0.5 if `lexicon` is empty."""
    neutral = _compute_distance(pl.lit(NEUTRAL_VAD_VALUE), pl.lit(NEUTRAL_VAD_VALUE))
    scaled = _scale_min_max(neutral, _compute_distance(pl.col("valence"), pl.col("arousal")))
    return float(lexicon.select(scaled.clip(0, 1).fill_null(NEUTRAL_VAD_VALUE)).collect().item())


def _compute_distance(valence: pl.Expr, arousal: pl.Expr) -> pl.Expr:
    return ((valence - 0.5) ** 2 + (arousal / 2) ** 2).sqrt()


def _scale_min_max(value: pl.Expr, reference_values: pl.Expr) -> pl.Expr:
    return (value - reference_values.min()) / (reference_values.max() - reference_values.min())
