"""Fitting the crisis classifier to the model-written examples: `python -m empathflow.pipeline.safety.training`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import optimize, sparse, special

from empathflow.data_contracts.codes import CRISIS_CATEGORIES
from empathflow.pipeline.safety.detector import BIAS, WEIGHTS_PATH, compute_feature_scale
from empathflow.pipeline.safety.features import extract_features, split_words

NO_CRISIS = "none"
LABELS = (NO_CRISIS, *CRISIS_CATEGORIES)
EXAMPLES_DIRECTORY = Path(__file__).with_name("examples")
MIN_FEATURE_COUNT = 2
MIN_WEIGHT = 0.04
SMOOTHING_COUNT = 0.3
L2_PENALTY = 2.0


def read_examples(directory: Path = EXAMPLES_DIRECTORY) -> list[tuple[str, str]]:
    """Return the label and text of each line of the files `LABEL/*.txt` in `directory`."""
    return [
        (label, text)
        for label in LABELS
        for path in sorted((directory / label).glob("*.txt"))
        for text in path.read_text(encoding="utf-8").splitlines()
    ]


def fit_weights(examples: Sequence[tuple[str, str]]) -> pl.DataFrame:
    """Return a row for each feature, with its weight for each crisis against no crisis."""
    feature_sets = [extract_features(split_words(text)) for _, text in examples]
    counts = Counter(feature for features in feature_sets for feature in features)
    names = [BIAS, *sorted(feature for feature, count in counts.items() if count >= MIN_FEATURE_COUNT)]
    inputs = _create_design_matrix(feature_sets, names)
    labels = np.array([label for label, _ in examples])
    weights: dict[str, Any] = {
        crisis: _fit_logistic_regression(inputs[labels == crisis], inputs[labels == NO_CRISIS])
        for crisis in CRISIS_CATEGORIES
    }
    table = pl.DataFrame({"feature": names, **weights}).with_columns(
        pl.col(CRISIS_CATEGORIES).round(2).cast(pl.Float32)
    )
    return table.filter(pl.max_horizontal(pl.col(CRISIS_CATEGORIES).abs()) >= MIN_WEIGHT)


def _fit_logistic_regression(positives: sparse.csr_array, negatives: sparse.csr_array) -> NDArray[Any]:
    """Return the weights. As in Wang and Manning's NBSVM, a feature's log-count ratio scales its penalty."""
    smoothing = SMOOTHING_COUNT / positives.shape[0]
    positive_rates, negative_rates = ((part > 0).mean(0) + smoothing for part in (positives, negatives))
    scales = np.abs(np.log(positive_rates / positive_rates.sum() * negative_rates.sum() / negative_rates)) ** 0.5
    scales[0] = 10  # the intercept is almost unpenalized
    signed_inputs = sparse.vstack([positives, -negatives], "csr") @ sparse.diags_array(scales)

    def compute_loss_and_gradient(weights: NDArray[Any]) -> tuple[float, NDArray[Any]]:
        margins = signed_inputs @ weights
        loss = L2_PENALTY * (weights @ weights) / 2 - special.log_expit(margins).sum()
        return loss, L2_PENALTY * weights - signed_inputs.T @ special.expit(-margins)

    result = optimize.minimize(compute_loss_and_gradient, np.zeros(len(scales)), jac=True, method="L-BFGS-B")
    return np.asarray(result.x * scales)


def _create_design_matrix(feature_sets: Sequence[set[str]], names: Sequence[str]) -> sparse.csr_array:
    column_of = {name: column for column, name in enumerate(names)}
    entries = [(row, column_of[BIAS], 1.0) for row in range(len(feature_sets))]
    for row, features in enumerate(feature_sets):
        scale = compute_feature_scale(len(features))
        entries += [(row, column_of[feature], scale) for feature in column_of.keys() & features]
    rows, columns, values = zip(*entries, strict=True)
    return sparse.csr_array((values, (rows, columns)), (len(feature_sets), len(names)))


if __name__ == "__main__":
    fit_weights(read_examples()).write_parquet(WEIGHTS_PATH, compression_level=19)
