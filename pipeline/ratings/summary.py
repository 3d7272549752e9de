"""Summarize a study's answers. The sampling unit is the dialogue, so more raters do not narrow an interval."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl
from scipy.special import stdtrit

OUTCOMES = ("win", "loss", "tie")
SUMMARY_SCHEMA = {
    **dict.fromkeys(("run", "other_run", "measure"), pl.String),
    **dict.fromkeys(("mean", "low", "high", "agreement"), pl.Float64),
    **dict.fromkeys(("answers", "dialogues", "raters"), pl.Int64),
}


def summarize_ratings(ratings: pl.DataFrame, measures: Sequence[str]) -> pl.DataFrame:
    """Return one `SUMMARY_SCHEMA` row per run and measure, or per pair of runs and outcome."""
    rows = []
    for (run, other_run), answers in ratings.group_by("run", "other_run", maintain_order=True):
        counts = (answers.height, answers["sample_id"].n_unique(), answers["rater"].n_unique())
        by_dialogue = answers.group_by("sample_id").agg(*measures, "outcome")
        if other_run is None:
            for measure in measures:
                agreement = compute_krippendorff_alpha(by_dialogue[measure].to_list(), lambda a, b: (a - b) ** 2)
                estimate = _compute_mean_and_interval(by_dialogue[measure].list.mean(), minimum=1, maximum=5)
                rows.append((run, other_run, measure, *estimate, agreement, *counts))
        else:
            outcomes = by_dialogue["outcome"]
            agreement = compute_krippendorff_alpha(outcomes.to_list(), lambda a, b: a != b)
            for outcome in OUTCOMES:
                proportions = outcomes.list.count_matches(outcome) / outcomes.list.len()
                estimate = _compute_mean_and_interval(proportions, minimum=0, maximum=1)
                rows.append((run, other_run, outcome, *estimate, agreement, *counts))
    return pl.DataFrame(rows, SUMMARY_SCHEMA, orient="row")


def compute_krippendorff_alpha(items: Sequence[Sequence[Any]], distance: Callable[[Any, Any], float]) -> float | None:
    """Return Krippendorff's alpha over the `items` with two or more answers, or None if those answers are all equal."""

    def compute_disagreement(values: Sequence[Any]) -> float:
        counts = Counter(values).items()
        total_distance = sum(count_a * count_b * distance(a, b) for a, count_a in counts for b, count_b in counts)
        return total_distance / max(len(values) - 1, 1)

    pairable_items = [answers for answers in items if len(answers) > 1]
    observed = sum(compute_disagreement(answers) for answers in pairable_items)
    expected = compute_disagreement([answer for answers in pairable_items for answer in answers])
    return 1 - observed / expected if expected else None


def _compute_mean_and_interval(
    values: pl.Series, minimum: float, maximum: float
) -> tuple[float, float | None, float | None]:
    """Return the mean and Student's 95% interval, clipped to the given range. The bounds are None for equal values."""
    array = values.to_numpy()
    mean = float(array.mean())
    if values.n_unique() < 2:
        return mean, None, None
    margin = float(stdtrit(len(array) - 1, 0.975) * array.std(ddof=1) / len(array) ** 0.5)
    return mean, max(mean - margin, minimum), min(mean + margin, maximum)
