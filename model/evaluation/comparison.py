"""Compare runs: means over seeds, with confidence intervals and p-values over both dialogues and seeds."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, stdev
from typing import Any

import numpy as np
import polars as pl
from scipy import stats

from empathflow.model.evaluation.metrics import METRICS, Evaluation, Ratio
from empathflow.model.evaluation.seed_variance import (
    SeedSummary,
    compute_seed_adjusted_interval,
    compute_seed_adjusted_p_value,
)
from empathflow.pipeline.text.tokenizer import detokenize_text

BOOTSTRAP_RESAMPLE_COUNT = 2000
BOOTSTRAP_BATCH_ELEMENTS = 2_000_000
PAIRING_COLUMNS = ("sample_id", "emotion", "response_tokens")

SeedEvaluations = Sequence[Evaluation]


def compare(evaluations: Sequence[Evaluation], *, average_seeds: bool = False) -> list[dict[str, Any]]:
    """Return one row per run or, with `average_seeds`, per group of runs that differ only in `train.seed`.

    The `_p` keys hold p-values against the first row.
    """
    groups: dict[object, list[Evaluation]] = {}
    for index, evaluation in enumerate(evaluations):
        unseeded_settings = replace(evaluation.settings, train=replace(evaluation.settings.train, seed=0))
        group_key = (unseeded_settings, evaluation.split, evaluation.graphs_digest)
        groups.setdefault(group_key if average_seeds else index, []).append(evaluation)
    return compare_groups(list(groups.values()))


def compare_groups(groups: Sequence[SeedEvaluations]) -> list[dict[str, Any]]:
    """Return one comparison row per group of seeds, with the first group as the baseline."""
    return [_build_comparison_row(seeds, groups[0]) for seeds in groups]


def _build_comparison_row(seeds: SeedEvaluations, baseline: SeedEvaluations) -> dict[str, Any]:
    run_names = [evaluation.run for evaluation in seeds]
    first_seed = seeds[0]
    row: dict[str, Any] = {
        "run": ", ".join(run_names),
        "runs": run_names,
        "model": first_seed.settings.train.model,
        "split": first_seed.split,
        "samples": first_seed.outcomes.height,
        "decoding": first_seed.settings.decoding.strategy if "reply_tokens" in first_seed.outcomes else None,
        "judges": ", ".join(first_seed.judges) or None,
    }
    is_paired = seeds is not baseline and _has_same_samples(first_seed.outcomes, baseline[0].outcomes)
    for name in first_seed.figures:
        values = _list_metric_values(seeds, name)
        row[name] = fmean(values) if values else None
        if isinstance(ratio := METRICS[name].computation, Ratio):
            row[f"{name}_low"], row[f"{name}_high"] = _compute_interval(seeds, name, ratio)
            row[f"{name}_p"] = _compute_p_value(seeds, baseline, name, ratio) if is_paired else None
            row[f"{name}_seed_sd"] = stdev(values) if len(values) > 1 else None
    row["has_seed_replicates"] = min(_count_seeds(seeds), _count_seeds(baseline)) > 1
    return row


def _has_same_samples(outcomes: pl.DataFrame, baseline_outcomes: pl.DataFrame) -> bool:
    columns = [name for name in PAIRING_COLUMNS if name in outcomes and name in baseline_outcomes]
    return outcomes[columns].equals(baseline_outcomes[columns])


def _list_metric_values(seeds: SeedEvaluations, metric_name: str) -> list[float]:
    return [value for evaluation in seeds if (value := evaluation.figures[metric_name]) is not None]


def _count_seeds(seeds: SeedEvaluations) -> int:
    """Return the number of distinct `train.seed` values, because a copy of a run is not a replicate."""
    return len({evaluation.settings.train.seed for evaluation in seeds})


def _summarize_seeds(seeds: SeedEvaluations, metric_name: str) -> SeedSummary:
    values = _list_metric_values(seeds, metric_name)
    seed_count = min(_count_seeds(seeds), len(values))
    return SeedSummary(fmean(values), stdev(values) if seed_count > 1 else 0.0, seed_count)


def _stack_dialogue_sums(seeds: SeedEvaluations, ratio: Ratio) -> np.ndarray | None:
    """Return [seeds, dialogues, 2] sums of the numerator and denominator, or None if no seed has the metric."""
    seed_sums = [sums for evaluation in seeds if (sums := ratio.compute_dialogue_sums(evaluation.outcomes)) is not None]
    return np.stack(seed_sums) if seed_sums else None


def _compute_interval(seeds: SeedEvaluations, metric_name: str, ratio: Ratio) -> tuple[float | None, float | None]:
    """Return the 95% percentile bootstrap interval over dialogues, widened by the variance among `seeds`."""
    sums = _stack_dialogue_sums(seeds, ratio)
    if sums is None or (dialogue_count := sums.shape[1]) < 2:
        return None, None

    def compute_mean(dialogue_indices: np.ndarray, axis: int) -> np.ndarray:
        totals = sums[:, dialogue_indices].sum(-2)
        return np.asarray(ratio.transform(totals[..., 0] / totals[..., 1]).mean(0))

    batch_size = max(BOOTSTRAP_BATCH_ELEMENTS // sums.size, 1)
    low, high = stats.bootstrap(
        [np.arange(dialogue_count)],
        compute_mean,
        n_resamples=BOOTSTRAP_RESAMPLE_COUNT,
        batch=batch_size,
        method="percentile",
        rng=0,
    ).confidence_interval
    low, high = np.clip(compute_seed_adjusted_interval(low, high, _summarize_seeds(seeds, metric_name)), *ratio.bounds)
    return float(low), float(high)


def _compute_p_value(seeds: SeedEvaluations, baseline: SeedEvaluations, metric_name: str, ratio: Ratio) -> float | None:
    """Return the p-value of a paired t-test over dialogues, adjusted for the variance among seeds.

    Return None if either side lacks the metric, or if all dialogues differ by the same nonzero amount.
    """
    sums = _stack_dialogue_sums(seeds, ratio)
    baseline_sums = _stack_dialogue_sums(baseline, ratio)
    if sums is None or baseline_sums is None:
        return None
    scores = sums[..., 0].mean(0) / sums[..., 1].mean()
    baseline_scores = baseline_sums[..., 0].mean(0) / baseline_sums[..., 1].mean()
    differences = scores - baseline_scores
    if np.ptp(differences) < 1e-9:
        return None if differences.any() else 1.0
    return compute_seed_adjusted_p_value(
        float(stats.ttest_1samp(differences, 0).pvalue),
        len(differences),
        _summarize_seeds(seeds, metric_name),
        _summarize_seeds(baseline, metric_name),
    )


def build_detail_tables(evaluations: Sequence[Evaluation]) -> dict[str, pl.DataFrame]:
    """Return the `emotions` (accuracy by emotion), `confusion` (counts) and `replies` tables that the runs support."""
    evaluations = list({evaluation.run: evaluation for evaluation in evaluations}.values())
    tables = {}
    prediction_frames = [
        evaluation.outcomes.select("emotion", "predicted", run=pl.lit(evaluation.run)).drop_nulls()
        for evaluation in evaluations
        if "predicted" in evaluation.outcomes
    ]
    if prediction_frames:
        predictions = pl.concat(prediction_frames)
        tables["emotions"] = _build_accuracy_table(predictions)
        tables["confusion"] = _build_confusion_table(predictions)
    reply_columns = {
        f"reply of {evaluation.run}": _detokenize_replies(evaluation)
        for evaluation in evaluations
        if "reply_tokens" in evaluation.outcomes
    }
    if reply_columns:
        tables["replies"] = evaluations[0].outcomes.select(
            "sample_id", "emotion", "history", "response", **reply_columns
        )
    return tables


def _build_accuracy_table(predictions: pl.DataFrame) -> pl.DataFrame:
    is_correct = pl.col("predicted") == pl.col("emotion")
    accuracies = predictions.group_by("emotion", "run").agg(samples=pl.len(), accuracy=is_correct.mean())
    return accuracies.sort(pl.selectors.string())


def _build_confusion_table(predictions: pl.DataFrame) -> pl.DataFrame:
    counts = predictions.group_by("run", "emotion", "predicted").len("samples").sort(pl.selectors.string())
    counts = counts.with_columns(predicted=pl.format("as {}", "predicted"))
    column_names = [f"as {emotion}" for emotion in sorted({*predictions["emotion"], *predictions["predicted"]})]
    return counts.pivot("predicted", column_names, values="samples").fill_null(0)


def _detokenize_replies(evaluation: Evaluation) -> pl.Series:
    language = evaluation.settings.corpus.language
    return pl.Series([detokenize_text(tokens, language) for tokens in evaluation.outcomes["reply_tokens"].to_list()])
