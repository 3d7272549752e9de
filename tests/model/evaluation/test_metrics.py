import math
import subprocess
import sys

import pytest
import torch

from empathflow.data_contracts.codes import UNK
from empathflow.model.evaluation.metrics import compute_bleu_2, compute_distinct_n, compute_top_reply_percent
from empathflow.model.inference.scoring import score_samples
from tests.support.synthetic import VOCABULARY_SIZE, create_graph_dataset, create_tiny_network, generate_random_rows


def test_registry_and_formats_import_no_numeric_library():
    script = "import sys, empathflow.model.evaluation.formats; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "empathflow.model.evaluation.metrics" in module_names
    assert not {"numpy", "polars", "sacrebleu", "scipy", "torch"} & set(module_names)


def test_distinct_n_counts_ngrams_within_replies_and_pools_them():
    replies = [["i", "am", "sorry"], ["i", "am"], ["oh"], []]
    assert compute_distinct_n(replies, 1) == pytest.approx(100 * 4 / 6)
    assert compute_distinct_n(replies, 2) == pytest.approx(100 * 2 / 3)
    assert compute_distinct_n(replies, 4) == 0


def test_top_reply_percent_counts_the_most_frequent_reply():
    assert compute_top_reply_percent([["a"], ["a", "b"], ["a"], ["c"]]) == 50


def test_bleu_2_is_the_geometric_mean_of_precisions_times_the_brevity_penalty():
    replies = [["i", "am", "sad"], ["oh", "oh"]]
    references = [["i", "am", "so", "sad"], ["oh", "no", "!"]]
    assert compute_bleu_2(replies, references) == pytest.approx(100 * math.exp(1 - 7 / 5) * math.sqrt(4 / 5 * 1 / 3))


def test_distinct_n_matches_the_published_values_for_the_authors_replies(real_data):
    lines = (real_data / "extra/kemp-test-replies.txt").read_text(encoding="utf-8").splitlines()
    assert [round(compute_distinct_n([line.split() for line in lines], n), 3) for n in (1, 2)] == [0.603, 2.644]


@pytest.mark.parametrize("windows", [[slice(0, 3)], [slice(0, 1), slice(1, 3)]], ids=["whole", "streamed"])
def test_score_samples_matches_a_uniform_word_distribution(windows):
    network = create_tiny_network("paper")
    for parameter in (network.softmax.untied, network.softmax.bias, network.classifier.weight):
        parameter.zero_()
    network.generation_gate.bias.fill_(1000)
    network.classifier.bias.copy_(torch.tensor([0.5, 0.25, 0.25]).log())
    samples = [
        {"emotion": "afraid", "response_ids": [UNK], "response_tokens": ["yak"]},
        {"emotion": "sad", "response_ids": [UNK, 5, UNK], "response_tokens": ["yak", "w5", "gnu"]},
        {"emotion": "proud", "response_ids": [5, 6], "response_tokens": ["w5", "w6"]},
    ]
    rows = [row | sample for row, sample in zip(generate_random_rows(3), samples, strict=True)]

    scores = score_samples(network, (create_graph_dataset(rows[window]) for window in windows)).compute_metrics()

    # With end tokens there are 2 + 4 + 3 targets. Three are unknown, and stand for two distinct words.
    assert scores["perplexity"] == pytest.approx(VOCABULARY_SIZE * 2 ** (3 / 9))
    assert scores["perplexity_per_response"] == pytest.approx(VOCABULARY_SIZE * 2 ** ((1 / 2 + 2 / 4 + 0) / 3))
    assert scores["accuracy"] == pytest.approx(1 / 3)
    assert scores["emotion_loss"] == pytest.approx(math.log(2 * 4 * 4) / 3)


def test_score_samples_treats_oov_history_words_as_unknown_without_a_copy_mechanism():
    network = create_tiny_network("paper", "transformer")
    for parameter in (network.softmax.untied, network.softmax.bias):
        parameter.zero_()
    row = generate_random_rows(1)[0] | {
        "response_ids": [VOCABULARY_SIZE, UNK, 5],
        "response_tokens": ["yak", "gnu", "w5"],
    }
    expected = VOCABULARY_SIZE * 2 ** (2 / 4)
    metrics = score_samples(network, [create_graph_dataset([row])]).compute_metrics()
    assert metrics == pytest.approx({"perplexity": expected, "perplexity_per_response": expected})
