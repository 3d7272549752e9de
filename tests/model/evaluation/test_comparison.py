import math
from dataclasses import replace
from statistics import stdev

import numpy as np
import polars as pl
import pytest
from scipy import stats

from empathflow.data_contracts.settings import Settings
from empathflow.data_contracts.settings.validation import apply_overrides
from empathflow.model.evaluation.comparison import build_detail_tables, compare, compare_groups
from empathflow.model.evaluation.formats import format_metric_cell, list_reported_metrics
from empathflow.model.evaluation.metrics import Evaluation, MetricGroup


def create_evaluation(name, correct, losses=None, dialogue_ids="aabc", **train_settings):
    columns = {
        "sample_id": [f"{dialogue_id}#{index}" for index, dialogue_id in enumerate(dialogue_ids)],
        "dialogue_id": list(dialogue_ids),
        "emotion": ["sad"] * len(correct),
        "predicted": ["sad" if is_correct else "proud" for is_correct in correct],
    }
    if losses:
        columns |= {"loss": losses, "targets": [1.0, 2.0, 2.0, 5.0], "reply_tokens": [["i", "see", "."]] * 4}
        columns |= {"history": [["Hi"]] * 4, "response": ["Oh."] * 4, "response_tokens": [["oh", "."]] * 4}
    settings = apply_overrides(Settings(), {f"train.{key}": value for key, value in train_settings.items()})
    return Evaluation(name, settings, "graphs", "test", pl.DataFrame(columns))


def test_compare_computes_metrics_from_outcomes_and_returns_none_for_missing_columns():
    first, second = compare(
        [create_evaluation("a", [1, 0, 1, 1], [2.0, 2.0, 6.0, 10.0]), create_evaluation("b", [0, 0, 1, 0])]
    )
    assert (first["accuracy"], second["accuracy"], first["accuracy_p"]) == (0.75, 0.25, None)
    assert first["perplexity"] == pytest.approx(math.exp(20 / 10))
    assert first["perplexity_per_response"] == pytest.approx(math.exp((2 + 1 + 3 + 2) / 4))
    assert [second[key] for key in ("perplexity", "perplexity_low", "perplexity_p", "bleu_2")] == [None] * 4


def test_p_value_pairs_dialogues():
    evaluations = [
        create_evaluation("a", [1] * 4),
        create_evaluation("b", [0, 0, 0, 1]),
        create_evaluation("c", [1] * 4),
    ]
    _, different_row, identical_row = compare(evaluations)
    # The dialogues differ by 2, 1 and 0, so t is sqrt(3). With 2 degrees of freedom, p is 1 - t / sqrt(t^2 + 2).
    assert different_row["accuracy_p"] == pytest.approx(1 - math.sqrt(3 / 5))
    assert identical_row["accuracy_p"] == 1


def test_interval_does_not_narrow_with_more_samples_per_dialogue():
    correct = np.arange(400) % 2
    dialogue_ids = np.arange(400).astype(str)
    for repeat_count in (1, 5):
        (row,) = compare(
            [
                create_evaluation(
                    "a", correct.repeat(repeat_count), dialogue_ids=dialogue_ids.repeat(repeat_count).tolist()
                )
            ]
        )
        margin = 1.96 * math.sqrt(0.25 / 400)
        assert (row["accuracy_low"], row["accuracy_high"]) == pytest.approx((0.5 - margin, 0.5 + margin), abs=0.006)


def create_seed_evaluations(name, correct, **train_settings):
    """Return an evaluation for each row of `correct`, a [seeds, dialogues] array with one sample per dialogue."""
    dialogue_ids = [str(index) for index in range(correct.shape[1])]
    return [
        create_evaluation(name, row, dialogue_ids=dialogue_ids, seed=seed, **train_settings)
        for seed, row in enumerate(correct)
    ]


def sample_correctness(rng, accuracies, dialogue_count=400):
    return (rng.random((len(accuracies), dialogue_count)) < np.array(accuracies)[:, None]).astype(int)


def test_interval_includes_the_seed_variance_of_the_mean_perplexity():
    seeds = [
        create_evaluation("a", [1] * 4, [math.log(perplexity) * n for n in (1, 2, 2, 5)], seed=seed)
        for seed, perplexity in enumerate((20, 22, 24))
    ]
    (row,) = compare(seeds, average_seeds=True)
    margin = 4.303 * 2 / math.sqrt(3)  # Student's t with 2 degrees of freedom; the dialogues do not vary
    actual = [row[f"perplexity{suffix}"] for suffix in ("_low", "", "_high")]
    assert actual == pytest.approx([22 - margin, 22, 22 + margin], abs=1e-3)


def test_interval_stays_within_the_range_of_the_metric():
    seeds = [create_evaluation("a", [seed] * 4, [1.0 + 9 * seed] * 4, seed=seed) for seed in (0, 1)]
    (row,) = compare(seeds, average_seeds=True)
    assert (row["accuracy_low"], row["accuracy_high"], row["perplexity_low"]) == (0, 1, 1)


@pytest.mark.parametrize(
    ("accuracies", "expected_stars"), [((0.66, 0.7, 0.6, 0.75), 2), ((0.4, 0.6, 0.8), 0), ((0.8,), 0)]
)
def test_p_value_equals_min_f_prime_from_scipy_t_tests(accuracies, expected_stars):
    rng = np.random.default_rng(0)
    baseline = sample_correctness(rng, (0.5, 0.53, 0.47))
    other = sample_correctness(rng, accuracies)
    row = compare(
        [*create_seed_evaluations("a", baseline), *create_seed_evaluations("b", other, batch_size=3)],
        average_seeds=True,
    )[1]
    by_dialogue = stats.ttest_rel(baseline.mean(0), other.mean(0))
    by_seed = stats.ttest_ind(baseline.mean(1), other.mean(1), equal_var=len(other) == 1)
    f1 = by_dialogue.statistic**2
    f2 = by_seed.statistic**2
    degrees_of_freedom = (f1 + f2) ** 2 / (f1**2 / by_seed.df + f2**2 / by_dialogue.df)
    assert by_dialogue.pvalue < 0.001
    assert row["accuracy_p"] == pytest.approx(stats.f.sf(f1 * f2 / (f1 + f2), 1, degrees_of_freedom))
    assert format_metric_cell(row, "accuracy", " ").count("*") == expected_stars


def test_compare_keeps_the_false_positive_rate_and_coverage_for_equal_recipes(monkeypatch):
    monkeypatch.setattr("empathflow.model.evaluation.comparison.BOOTSTRAP_RESAMPLE_COUNT", 200)
    rng = np.random.default_rng(0)
    templates = create_seed_evaluations("a", np.ones((3, 200)))
    false_positives = []
    missed_intervals = []
    for _ in range(200):
        difficulties = rng.random(200)
        groups = []
        for _ in range(2):  # Each recipe has its own errors, which its seeds share. Both have a true accuracy of 0.5.
            thresholds = np.where(rng.random(200) < 0.5, difficulties, rng.random(200))
            correct = thresholds < rng.normal(0.5, 0.08, (3, 1))
            groups.append(
                [
                    replace(template, outcomes=template.outcomes.with_columns(predicted=np.where(row, "sad", "proud")))
                    for template, row in zip(templates, correct, strict=True)
                ]
            )
        row = compare_groups(groups)[1]
        false_positives.append(row["accuracy_p"] < 0.05)
        missed_intervals.append(not row["accuracy_low"] <= 0.5 <= row["accuracy_high"])
    assert 0.01 <= np.mean(false_positives) <= 0.08
    assert np.mean(missed_intervals) <= 0.08


@pytest.mark.parametrize("copy_count", [1, 3])
def test_cell_has_no_star_for_one_seed_or_its_copies(copy_count):
    baseline, other = np.split(sample_correctness(np.random.default_rng(0), (0.3, 0.8)), 2)
    row = compare_groups(
        [create_seed_evaluations("a", baseline) * copy_count, create_seed_evaluations("b", other) * copy_count]
    )[1]
    assert row["accuracy_p"] < 1e-9
    assert "*" not in format_metric_cell(row, "accuracy", " ")


def test_compare_averages_only_runs_that_differ_in_seed_alone():
    runs = [
        create_evaluation("a", [1, 1, 1, 1], seed=0),
        create_evaluation("wide", [0, 0, 0, 1], seed=1, batch_size=3),
        create_evaluation("b", [1, 0, 0, 1], seed=1),
    ]
    averaged, single_seed = compare(runs, average_seeds=True)
    assert (averaged["runs"], averaged["accuracy"], single_seed["runs"]) == (["a", "b"], 0.75, ["wide"])
    assert (averaged["accuracy_seed_sd"], single_seed["accuracy_seed_sd"]) == (stdev([1, 0.5]), None)


def test_p_value_is_none_for_different_samples():
    rows = compare([create_evaluation("a", [1] * 4), create_evaluation("b", [0, 1, 0, 1], dialogue_ids="xxyz")])
    assert rows[1]["accuracy_p"] is None


def test_p_value_is_none_for_differently_truncated_responses():
    original = create_evaluation("a", [1] * 4, [2.0, 2.0, 6.0, 10.0])
    truncated = replace(original, outcomes=original.outcomes.with_columns(response_tokens=["oh"], loss=1.0))
    assert compare([original, truncated])[1]["perplexity_p"] is None


def test_confusion_table_has_a_column_for_an_emotion_that_is_never_predicted():
    confusion = build_detail_tables([create_evaluation("b", [0] * 4)])["confusion"]
    assert confusion.to_dicts() == [{"run": "b", "emotion": "sad", "as proud": 4, "as sad": 0}]


def test_detail_tables_contain_accuracy_by_emotion_confusion_counts_and_replies():
    tables = build_detail_tables([create_evaluation("a", [1, 0, 1, 1], [1.0] * 4), create_evaluation("b", [0] * 4)])
    assert tables["emotions"].rows() == [("sad", "a", 4, 0.75), ("sad", "b", 4, 0)]
    assert tables["confusion"].rows() == [("a", "sad", 1, 3), ("b", "sad", 4, 0)]
    assert tables["confusion"].columns == ["run", "emotion", "as proud", "as sad"]
    assert tables["replies"].row(0) == ("a#0", "sad", ["Hi"], "Oh.", "I see.")


def test_reported_metrics_are_those_with_a_value_in_any_row():
    rows = compare([create_evaluation("a", [1] * 4), create_evaluation("b", [1] * 4, [1.0] * 4)])
    assert list_reported_metrics(rows[:1], MetricGroup.CORE) == ["accuracy"]
    assert list_reported_metrics(rows, MetricGroup.CORE)[:3] == ["accuracy", "perplexity", "perplexity_per_response"]
    assert list_reported_metrics(rows, MetricGroup.EMOTION_CONTROL) == []
