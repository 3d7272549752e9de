"""Add the variance among training seeds to a p-value or an interval that covers only the sampling of dialogues."""

import math
from typing import NamedTuple

from scipy import stats


class SeedSummary(NamedTuple):
    """A metric over the seeds of one recipe. `standard_deviation` is 0 if `seed_count` is 1."""

    mean: float
    standard_deviation: float
    seed_count: int


def compute_seed_adjusted_p_value(
    dialogue_p_value: float, dialogue_count: int, first: SeedSummary, second: SeedSummary
) -> float:
    """Return the p-value of Clark's min F', from a paired t-test over dialogues and Welch's t-test over seeds.

    A side with one seed is assumed to have the other side's variance. If both have one, return `dialogue_p_value`.
    """
    replicated = [summary for summary in (first, second) if summary.seed_count > 1]
    if not any(summary.standard_deviation for summary in replicated):
        return dialogue_p_value
    squared_difference = (first.mean - second.mean) ** 2
    dialogue_f = stats.t.isf(dialogue_p_value / 2, dialogue_count - 1) ** 2  # f.isf is inf for a p below 1e-16
    if not squared_difference or not dialogue_f:
        return 1.0
    single_seed_count = 2 - len(replicated)
    components = [(squared_difference / dialogue_f, dialogue_count - 1)] + [
        (standard_deviation**2 * (1 / seed_count + single_seed_count), seed_count - 1)
        for _, standard_deviation, seed_count in replicated
    ]
    total_variance = sum(variance for variance, _ in components)
    satterthwaite_degrees = total_variance**2 / sum(variance**2 / degrees for variance, degrees in components)
    return float(stats.f.sf(squared_difference / total_variance, 1, satterthwaite_degrees))


def compute_seed_adjusted_interval(low: float, high: float, summary: SeedSummary) -> tuple[float, float]:
    """Return the 95% interval over dialogues combined with Student's over seeds, by Zou and Donner's MOVER."""
    mean, standard_deviation, seed_count = summary
    if seed_count == 1:
        return low, high
    seed_margin = stats.t.isf(0.025, seed_count - 1) * standard_deviation / math.sqrt(seed_count)
    return mean - math.hypot(mean - low, seed_margin), mean + math.hypot(high - mean, seed_margin)
