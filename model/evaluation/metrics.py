"""The metric registry: each metric's computation, number format and column heading.

Training and CLI start-up import this module, so it imports only the standard library at load time. The computations
use the methods of the data frame that they receive, and import NumPy or sacreBLEU when they are called.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    import polars as pl

    from empathflow.data_contracts.settings import Settings


TokenLists = Sequence[Sequence[str]]
SampleTerm = Callable[["pl.DataFrame"], "pl.Series"]


class MetricGroup(Enum):
    """One table of a printed comparison. Tables are printed in this order."""

    CORE = auto()  # MK-EDG's metrics
    DV_ERG = auto()  # the metrics that DV-ERG's paper adds
    EMOTION_CONTROL = auto()  # metrics of the replies to a requested emotion


class Aggregate(NamedTuple):
    """A function of the whole `outcomes` frame. It has no confidence interval or p-value."""

    required_column: str
    compute: Callable[[pl.DataFrame], float]


class Ratio(NamedTuple):
    """`transform(sum(numerator) / sum(denominator))` over samples, which a bootstrap can resample by dialogue."""

    required_column: str
    numerator: SampleTerm
    denominator: SampleTerm | None = None  # None counts each sample once
    transform: Callable[[Any], Any] = lambda ratio: ratio
    bounds: tuple[float, float] = (0, 1)

    def compute(self, outcomes: pl.DataFrame) -> float | None:
        """Return the metric over all dialogues, or None if no dialogue has a positive denominator."""
        sums = self.compute_dialogue_sums(outcomes)
        return None if sums is None else float(self.transform(sums[:, 0].sum() / sums[:, 1].sum()))

    def compute_dialogue_sums(self, outcomes: pl.DataFrame) -> np.ndarray | None:
        """Return [dialogues, 2] sums of the numerator and denominator, sorted by dialogue ID, or None if empty."""
        if self.required_column not in outcomes:
            return None
        terms = outcomes.select(
            "dialogue_id",
            numerator=self.numerator(outcomes).cast(float),
            denominator=self.denominator(outcomes).cast(float) if self.denominator else 1.0,
        )
        sums = terms.group_by("dialogue_id").sum()
        sums = sums.filter(sums["denominator"] > 0)  # an unlabelled dialogue has no accuracy
        return sums.sort("dialogue_id").drop("dialogue_id").to_numpy() if sums.height else None


class Metric(NamedTuple):
    """One entry of `METRICS`."""

    group: MetricGroup | None  # None omits it from printed tables; CSV and JSON still have it
    heading: str
    format_spec: str
    computation: Aggregate | Ratio | None  # None if it is measured, not computed from `outcomes`


def compute_distinct_n(replies: TokenLists, n: int) -> float:
    """Return the number of distinct n-grams in `replies` as a percentage of all their n-grams."""
    ngrams = [tuple(reply[start : start + n]) for reply in replies for start in range(len(reply) - n + 1)]
    return 100 * len(set(ngrams)) / max(len(ngrams), 1)


def compute_top_reply_percent(replies: TokenLists) -> float:
    """Return the percentage of `replies` that equal the most frequent reply."""
    return 100 * max(Counter(tuple(reply) for reply in replies).values()) / len(replies)


def compute_bleu_2(replies: TokenLists, references: TokenLists) -> float:
    """Return corpus-level BLEU up to bigrams, in percent, on the pipeline's tokens."""
    from sacrebleu import BLEU

    bleu = BLEU(max_ngram_order=2, tokenize="none", smooth_method="none", force=True)
    reply_texts = [" ".join(tokens) for tokens in replies]
    reference_texts = [" ".join(tokens) for tokens in references]
    return float(bleu.corpus_score(reply_texts, [reference_texts]).score)


def _compute_mean_length(replies: TokenLists) -> float:
    return sum(len(reply) for reply in replies) / len(replies)


def _compute_recall(outcomes: pl.DataFrame) -> float:
    return float(outcomes["recalled"].sum()) / int(outcomes["response_tokens"].list.len().sum())


def _compute_exponential(mean_loss: Any) -> Any:
    import numpy as np

    return np.exp(mean_loss)


def _define_perplexity(numerator: SampleTerm, denominator: SampleTerm | None = None) -> Ratio:
    return Ratio("loss", numerator, denominator, _compute_exponential, bounds=(1, float("inf")))


def _define_judge_agreement(column: str) -> Ratio:
    return Ratio(column, lambda outcomes: outcomes[column] == outcomes["requested"])


def _define_token_metric(function: Callable[..., float], *columns: str) -> Aggregate:
    return Aggregate(columns[0], lambda outcomes: function(*(outcomes[column].to_list() for column in columns)))


def _define_distinct_n(n: int, column: str) -> Aggregate:
    return _define_token_metric(partial(compute_distinct_n, n=n), column)


def _define_mean(column: str, scale: float = 1) -> Aggregate:
    return Aggregate(column, lambda outcomes: scale * outcomes.select(column).mean().item())


def _define_content_recall(column: str) -> Aggregate:
    return Aggregate(
        column, lambda outcomes: float(outcomes[column].sum()) / max(int(outcomes["content_tokens"].sum()), 1)
    )


METRICS = {
    "accuracy": Metric(
        MetricGroup.CORE,
        "accuracy",
        ".1%",
        Ratio(
            "predicted",
            lambda outcomes: outcomes["predicted"] == outcomes["emotion"],
            lambda outcomes: outcomes["emotion"].is_not_null(),
        ),
    ),
    "perplexity": Metric(
        MetricGroup.CORE,
        "perplexity",
        ".2f",
        _define_perplexity(lambda outcomes: outcomes["loss"], lambda outcomes: outcomes["targets"]),
    ),
    "perplexity_per_response": Metric(
        MetricGroup.CORE,
        "per response",
        ".2f",
        _define_perplexity(lambda outcomes: outcomes["loss"] / outcomes["targets"]),
    ),
    "carried_by_leam": Metric(
        MetricGroup.EMOTION_CONTROL, "emotion match (leam)", ".1%", _define_judge_agreement("judged_by_leam")
    ),
    "carried_by_cnn": Metric(MetricGroup.EMOTION_CONTROL, "(cnn)", ".1%", _define_judge_agreement("judged_by_cnn")),
    "distinct_1": Metric(MetricGroup.CORE, "dist-1", ".2f", _define_distinct_n(1, "reply_tokens")),
    "distinct_2": Metric(MetricGroup.CORE, "dist-2", ".2f", _define_distinct_n(2, "reply_tokens")),
    "commonest_reply": Metric(
        MetricGroup.CORE, "top reply", ".1f", _define_token_metric(compute_top_reply_percent, "reply_tokens")
    ),
    "bleu_2": Metric(
        MetricGroup.CORE, "BLEU-2", ".2f", _define_token_metric(compute_bleu_2, "reply_tokens", "response_tokens")
    ),
    "reply_length": Metric(None, "tokens", ".1f", _define_token_metric(_compute_mean_length, "reply_tokens")),
    "recall": Metric(MetricGroup.DV_ERG, "recall", ".1%", Aggregate("recalled", _compute_recall)),
    "content_recall": Metric(MetricGroup.DV_ERG, "content recall", ".1%", _define_content_recall("content_recalled")),
    "listed_content_recall": Metric(MetricGroup.DV_ERG, "fixed list", ".1%", _define_content_recall("content_listed")),
    "vocabulary_size": Metric(MetricGroup.DV_ERG, "vocabulary", ",.0f", _define_mean("vocabulary_size")),
    "embedding_greedy": Metric(MetricGroup.DV_ERG, "greedy", ".2f", _define_mean("embedding_greedy", scale=100)),
    "embedding_average": Metric(MetricGroup.DV_ERG, "average", ".2f", _define_mean("embedding_average", scale=100)),
    "embedding_extreme": Metric(MetricGroup.DV_ERG, "extreme", ".2f", _define_mean("embedding_extreme", scale=100)),
    "requested_distinct_1": Metric(
        MetricGroup.EMOTION_CONTROL, "dist-1", ".2f", _define_distinct_n(1, "requested_tokens")
    ),
    "requested_distinct_2": Metric(
        MetricGroup.EMOTION_CONTROL, "dist-2", ".2f", _define_distinct_n(2, "requested_tokens")
    ),
    "requested_commonest_reply": Metric(
        MetricGroup.EMOTION_CONTROL,
        "top reply",
        ".1f",
        _define_token_metric(compute_top_reply_percent, "requested_tokens"),
    ),
    "si_qps": Metric(MetricGroup.DV_ERG, "si-QPS", ".0f", computation=None),
}
"""All metrics by name, in the column order of CSV and JSON output. docs/evaluation.md defines them."""


def list_metric_names(group: MetricGroup) -> list[str]:
    """Return the names of the metrics in `group`, in column order."""
    return [name for name, metric in METRICS.items() if metric.group is group]


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A run's results on one split. `outcomes` has one row per sample, and only the columns that the model produces."""

    run: str
    settings: Settings
    graphs_digest: str  # of the graphs that the run was trained on
    split: str
    outcomes: pl.DataFrame
    si_qps: float | None = None
    judges: tuple[str, ...] = ()

    @cached_property
    def figures(self) -> dict[str, float | None]:
        """Return every metric's value by name. A value is None if `outcomes` lacks the metric's required column."""
        values: dict[str, float | None] = dict.fromkeys(METRICS)
        for name, metric in METRICS.items():
            if metric.computation is not None and metric.computation.required_column in self.outcomes:
                values[name] = metric.computation.compute(self.outcomes)
        return values | {"si_qps": self.si_qps}
