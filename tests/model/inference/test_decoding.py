from collections import Counter
from itertools import pairwise, product

import pytest
import torch

from empathflow.data_contracts.codes import CLS, EOS, PAD, UNK
from empathflow.data_contracts.settings.training import DecodingSettings
from empathflow.model.inference.decoding import decode_batch, find_repeated_token_ids
from empathflow.model.inference.search import NucleusSampling
from tests.support.synthetic import create_batch, create_tiny_network, generate_random_rows

ROWS = generate_random_rows(8)
LARGE_BATCH = create_batch(generate_random_rows(3000))
GREEDY_SETTINGS = {"strategy": "greedy", "min_tokens": 1}
parametrize_strategies = pytest.mark.parametrize("strategy", ["greedy", "beam", "nucleus"])


def decode_replies(network, rows, blocked_ids=None, **settings):
    return decode_batch(
        network,
        create_batch(rows),
        DecodingSettings(**GREEDY_SETTINGS | settings),
        torch.tensor(blocked_ids or [[0]] * len(rows)),
    ).token_ids


def create_fixed_ranking_network(*word_ids):
    """Return a network that ranks `word_ids` first, in that order, for any input."""
    network = create_tiny_network("paper")
    network.generation_gate.bias.fill_(1000)
    network.softmax.untied.zero_()
    network.softmax.bias.zero_()
    network.softmax.bias[list(word_ids)] = torch.arange(len(word_ids), 0, -1.0)
    return network


def test_decode_batch_matches_single_uncached_decoding(network):
    network.softmax.bias[EOS] += 10
    blocked_ids = [[PAD], [EOS]] * 4
    expected = []
    for row, banned_ids in zip(ROWS, blocked_ids, strict=True):
        context = network.encode_history(create_batch([row]))
        reply = []
        while len(reply) < 12:
            distribution, _ = network.predict_next_token(context, torch.tensor([reply], dtype=torch.long))
            probabilities = distribution.add_rare_words()[0].tolist()
            allowed_ids = set(range(len(probabilities))) - {PAD, UNK, CLS, *banned_ids} - (set() if reply else {EOS})
            if (word := max(allowed_ids, key=probabilities.__getitem__)) == EOS:
                break
            reply.append(word)
        expected.append(reply)
    assert len(set(map(len, expected))) > 1, "replies must end at different steps"
    assert decode_replies(network, ROWS, blocked_ids, max_tokens=12, no_repeat_ngram=0) == expected


def test_decode_batch_suppresses_special_tokens():
    network = create_fixed_ranking_network(UNK, PAD, CLS, 7)
    assert decode_replies(network, ROWS[:1], max_tokens=3, no_repeat_ngram=0) == [[7, 7, 7]]


def test_decode_batch_never_returns_empty_reply():
    assert decode_replies(create_fixed_ranking_network(EOS, 7), ROWS[:1]) == [[7]]


@pytest.mark.parametrize(("eos_margin", "expected_length"), [(0, 4), (9, 1)])
def test_decode_batch_enforces_min_tokens_unless_eos_is_certain(eos_margin, expected_length):
    network = create_fixed_ranking_network(EOS, 7)
    network.softmax.bias[EOS] += eos_margin
    options = {"strategy": "nucleus", "top_p": 0.01, "min_tokens": 4, "no_repeat_ngram": 0}
    assert decode_replies(network, ROWS[:1], **options) == [[7] * expected_length]


def test_decode_batch_applies_blocked_ids_per_row():
    blocked_ids = [[7, 8], [7, PAD], [PAD, PAD]]
    network = create_fixed_ranking_network(7, 8, 9)
    assert decode_replies(network, ROWS[:3], blocked_ids, max_tokens=2) == [[9, 9], [8, 8], [7, 7]]


@pytest.mark.parametrize(
    ("ngram_size", "expected"),
    [(0, [7] * 8), (1, [7, 8, 9]), (2, [7, 7, 8, 7, 9, 7]), (3, [7, 7, 7, 8, 7, 7, 9, 7])],
)
def test_decode_batch_repeats_no_ngram(ngram_size, expected):
    network = create_fixed_ranking_network(7, 8, 9, EOS)
    assert decode_replies(network, ROWS[:1], max_tokens=8, no_repeat_ngram=ngram_size) == [expected]


@pytest.mark.parametrize(("ngram_size", "banned_ids"), [(0, set()), (3, {100, 400}), (9, {100, 400})])
def test_decode_batch_repeats_only_frequent_words(ngram_size, banned_ids):
    assert set(find_repeated_token_ids(torch.tensor([[400, 99, 100, 7]]), ngram_size)[0].tolist()) - {PAD} == banned_ids


@parametrize_strategies
def test_decode_batch_is_batch_invariant_for_every_model(generator, strategy):
    generator.softmax.bias[EOS] += 1
    settings = {"strategy": strategy, "beam_size": 3, "max_tokens": 6}
    assert decode_replies(generator, ROWS[:4], **settings) == [
        decode_replies(generator, [row], **settings)[0] for row in ROWS[:4]
    ]


@parametrize_strategies
def test_decode_batch_respects_bans_in_every_strategy(strategy):
    network = create_fixed_ranking_network(UNK, EOS, 7, 8, 9, 10)
    options = {"strategy": strategy, "no_repeat_ngram": 2, "min_tokens": 9, "max_tokens": 12, "top_p": 1}
    for reply in decode_replies(network, ROWS, [[7]] * 8, **options):
        assert (1 if strategy == "greedy" else 9) <= len(reply) <= 12
        assert not {PAD, UNK, CLS, EOS, 7} & set(reply)
        assert len(set(pairwise(reply))) == len(reply) - 1


def test_beam_search_finds_most_probable_reply():
    network = create_tiny_network()
    allowed_ids = [4, 5, 6]
    improved_count = 0
    blocked_ids = [[word for word in range(3, 50) if word not in allowed_ids and word < 34]]
    for row in ROWS:
        candidates = list(product(allowed_ids, repeat=3))
        batch = create_batch(
            [row | {"response_ids": list(reply), "response_tokens": ["a"] * 3} for reply in candidates]
        )
        best_reply = list(candidates[network(batch).word_losses[:, :3].sum(1).argmin()])
        options = {"max_tokens": 3, "no_repeat_ngram": 0}
        assert decode_replies(network, [row], blocked_ids, strategy="beam", beam_size=9, **options) == [best_reply]
        improved_count += decode_replies(network, [row], blocked_ids, **options) != [best_reply]
    assert improved_count


def test_beam_search_of_size_one_equals_greedy(network):
    network.softmax.bias[EOS] += 2
    assert decode_replies(network, ROWS, strategy="beam", beam_size=1) == decode_replies(network, ROWS)


@pytest.mark.parametrize("tied_count", [20, 90])
def test_nucleus_sampling_breaks_ties_independently_of_batch(tied_count):
    def sample_token_ids(vocabulary_size):
        probabilities = torch.zeros(3000, vocabulary_size)
        probabilities[:, 10:14] = 0.1
        probabilities[:, 100 : 100 + tied_count] = 0.6 / tied_count
        search = NucleusSampling(LARGE_BATCH, DecodingSettings(top_p=1, temperature=1), [0] * 3000, None)
        return search.advance(probabilities, torch.zeros(3000, 0, dtype=torch.long), is_last=False)[1].tolist()

    assert sample_token_ids(200) == sample_token_ids(333) == sample_token_ids(1000)


def sample_first_words(probabilities_by_id, **settings):
    """Sample a first token for each of 3,000 histories, and return the relative frequency of each token ID."""
    search = NucleusSampling(
        LARGE_BATCH, DecodingSettings(**{"specificity": 0, "temperature": 1} | settings), [0] * 3000, None
    )
    probabilities = torch.zeros(3000, 1000)
    probabilities[:, list(probabilities_by_id)] = torch.tensor(list(probabilities_by_id.values()))
    _, generated_ids = search.advance(probabilities, torch.zeros(3000, 0, dtype=torch.long), is_last=False)
    return {word: count / 3000 for word, count in Counter(generated_ids[:, 0].tolist()).items()}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"top_p": 1}, {7: 0.5, 400: 0.3, 9: 0.2}),
        ({"top_p": 0.75}, {7: 5 / 8, 400: 3 / 8}),
        ({"top_p": 0.4}, {7: 1}),
        ({"top_p": 0.75, "temperature": 0.5}, {7: 25 / 34, 400: 9 / 34}),
        ({"top_p": 0.75, "specificity": 0.5}, {7: 5 / 11, 400: 6 / 11}),  # 400 is 4 times as rare as the 100th word
    ],
)
def test_nucleus_sampling_is_proportional_to_probability(settings, expected):
    assert sample_first_words({7: 0.5, 400: 0.3, 9: 0.2}, **settings) == pytest.approx(expected, abs=0.03)


def test_nucleus_sampling_renormalizes_after_bans():
    assert sample_first_words({7: -1.0, 8: 0.06, 9: 0.03, 10: 0.01}, top_p=0.5) == {8: 1}


def test_nucleus_sampling_depends_on_seed(network):
    first, same_seed, other_seed = (decode_replies(network, ROWS, strategy="nucleus", seed=seed) for seed in (1, 1, 2))
    assert first == same_seed != other_seed
