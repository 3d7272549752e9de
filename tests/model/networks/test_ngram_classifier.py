import itertools

import numpy as np
import pytest
import torch

from empathflow.model.networks.layers import ngram_classifier
from tests.support.synthetic import EMOTIONS, VOCABULARY_SIZE, create_batch, generate_random_rows


def extract_ngrams(row):
    """Return the unigrams and bigrams of `row`, without concepts. CLS starts the first bigram; OOV IDs are merged."""
    ids = [
        min(node_id, VOCABULARY_SIZE)
        for node_id, state in zip(row["node_ids"], row["states"], strict=True)
        if state != 3
    ]
    return {(word,) for word in ids[1:]} | set(itertools.pairwise(ids))


def fit_classifier(max_ngram_count, rows):
    classifier = ngram_classifier.NgramClassifier(max_ngram_count, VOCABULARY_SIZE, len(EMOTIONS))
    batches = [create_batch(rows[:25]), create_batch(rows[25:])]
    classifier.fit([(batch.node_ids, batch.states, batch.emotions) for batch in batches])
    return classifier


def test_ngram_classifier_matches_dense_ridge_regression():
    train_rows = generate_random_rows(90)
    test_rows = generate_random_rows(6, "test")
    document_frequencies = {
        ngram: sum(ngram in extract_ngrams(row) for row in train_rows)
        for row in train_rows
        for ngram in extract_ngrams(row)
    }
    idf_weights = {
        ngram: 1 + np.log(90 / count)
        for ngram, count in document_frequencies.items()
        if count >= ngram_classifier.MIN_DOCUMENT_FREQUENCY
    }

    def compute_features(rows):
        features = np.array(
            [[idf * (ngram in extract_ngrams(row)) for ngram, idf in idf_weights.items()] for row in rows]
        )
        return features / np.linalg.norm(features, axis=1, keepdims=True)

    x = compute_features(train_rows)
    y = np.array([[row["emotion"] == emotion for emotion in EMOTIONS] for row in train_rows], float)
    weights = np.linalg.solve(
        x.T @ x + ngram_classifier.RIDGE_PENALTY * np.eye(len(idf_weights)), x.T @ (y - y.mean(0))
    )
    batch = create_batch(test_rows)
    scores = fit_classifier(1000, train_rows)(torch.zeros(6, 3), batch.node_ids, batch.states)
    assert scores.numpy() == pytest.approx(
        ngram_classifier.NGRAM_WEIGHT * compute_features(test_rows) @ weights, abs=1e-4
    )


def test_ngram_classifier_has_no_effect_with_too_few_texts():
    classifier = ngram_classifier.NgramClassifier(8, VOCABULARY_SIZE, 3)
    batch = create_batch(generate_random_rows(2))
    logits = torch.eye(3)[:2]
    classifier.fit([(batch.node_ids, batch.states, batch.emotions)])
    assert torch.equal(classifier(logits, batch.node_ids, batch.states), ngram_classifier.NETWORK_WEIGHT * logits)
